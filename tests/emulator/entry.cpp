// The emulated build's entry point, its sorts, and a counter of distance evaluations.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backend.h"
#include "machine.h"

static unsigned get_digits(unsigned key, int begin_bit, int end_bit) {
  return key << (32 - end_bit) >> (32 - end_bit + begin_bit);
}

void emulator::sort_keys(unsigned* keys, int count, int begin_bit, int end_bit) {
  std::stable_sort(keys, keys + count, [=](unsigned a, unsigned b) {
    return get_digits(a, begin_bit, end_bit) < get_digits(b, begin_bit, end_bit);
  });
}

void emulator::sort_pairs(const unsigned* keys, const unsigned* values, unsigned* sorted_keys,
                          unsigned* sorted_values, int64_t count, int end_bit) {
  const auto sort = [&] {
    void* here = __builtin_return_address(0);
    on_access(keys, 4 * count, 4, Access::kRead, here);
    on_access(values, 4 * count, 4, Access::kRead, here);
    on_access(sorted_keys, 4 * count, 4, Access::kWrite, here);
    on_access(sorted_values, 4 * count, 4, Access::kWrite, here);
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) {
      return get_digits(keys[a], 0, end_bit) < get_digits(keys[b], 0, end_bit);
    });
    for (int64_t i = 0; i < count; i++) {
      sorted_keys[i] = keys[order[i]], sorted_values[i] = values[order[i]];
    }
  };
  run_grid(1, 1, &sort, 0, [](const void* f) { (*static_cast<decltype(&sort)>(f))(); });
}

// The linker sends the kernels' calls of fmaf here. A squared distance in float32, to a point or to
// a box, makes one for each axis, so work is counted without the kernels' help.
static int64_t fmaf_calls = 0;
extern "C" float __real_fmaf(float a, float b, float c);
extern "C" float __wrap_fmaf(float a, float b, float c) {
  return fmaf_calls++, __real_fmaf(a, b, c);
}
extern "C" int64_t emulator_fmaf_calls() { return fmaf_calls; }

extern "C" const vapgn::Backend* emulator_backend() { return &vapgn::cuda::backend; }
