// The checks on a cloud that precede any search on the CPU.
#pragma once

#include <atomic>
#include <stdexcept>
#include <string>

#include "common/cloud.h"
#include "common/cpu/threads.h"

namespace vapgn::VAPGN_BACKEND {

inline void check_lengths(const char* name, const int64_t* lengths, int64_t batch, int size) {
  for (int64_t b = 0; lengths && b < batch; b++) {
    if (read_length(lengths, b, size) >= 0) continue;
    throw std::invalid_argument(name + ("[" + std::to_string(b)) + "] is " +
                                std::to_string(lengths[b]) + " but must be from 0 to " +
                                std::to_string(size) + ", the rows in its cloud");
  }
}

template <class T>
bool is_all_finite(Cloud<T> cloud) {
  std::atomic<bool> is_valid{true};
  parallel_ranges(int64_t(cloud.length) * cloud.dim, 1 << 17, [&](int64_t i, int64_t end) {
    Bits<T> max_bits = 0;
    for (; i < end; i++) max_bits = max(max_bits, bit_cast<Bits<T>>(abs(cloud.points[i])));
    if (!is_finite(bit_cast<T>(max_bits))) is_valid = false;
  });
  return is_valid;
}

}  // namespace vapgn::VAPGN_BACKEND
