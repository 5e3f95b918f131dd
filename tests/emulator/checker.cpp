// Finds races, out-of-bounds accesses and reads of unwritten memory. Kernels are compiled with
// -fsanitize=thread but not linked to its runtime, so their loads and stores call the hooks here.
//
// Two accesses are ordered by what CUDA guarantees, whatever order they happened to run in: a
// launch boundary, a barrier, __syncwarp, or a fence and an atomic in one block followed by an
// atomic on that address and a fence in another. Shuffles and votes order nothing.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <list>
#include <vector>

#include "machine.h"

namespace emulator {
namespace {

using Time = uint32_t;                        // advances at everything that can order accesses
constexpr int kSeveral = -1, kCellBytes = 2;  // no kernel writes less than two bytes
constexpr size_t kSharedLimit = 48 << 10, kSharedGap = 4096;
const char kUnreleased = 0;

// The accesses of one kind to one cell that nothing has ordered yet.
struct Record {
  Time time;
  int block;
  int16_t warp, thread;
  const void* earlier;  // the address whose atomic released those by earlier blocks, if any
};

struct Cell {
  Record records[3];
  Time written;
};

enum class Space { kInput, kOutput, kScratch, kShared };

struct Region {
  const char* start;
  size_t bytes;
  Space space;
  std::vector<Cell> cells{};
  const void* identity = nullptr;
};

struct Fence {
  Time time, barrier;
  const void* last_atomic;
};

// A fence and an atomic on `address` by one thread, in either order.
struct Synchronization {
  const void* address;
  int thread;
  Time time, barrier;
};

std::list<Region> regions;
Region arguments;
alignas(256) char shared_memory[16 * kSharedGap + kSharedLimit];
alignas(256) char dynamic_shared_memory[256 << 10];
size_t shared_used, shared_objects, dynamic_shared_bytes;

Time now = 0, launch_start, block_start, last_barrier, last_warp_barrier[32];
Fence fences[1024];
std::vector<std::vector<Synchronization>> released;  // by each block
std::vector<Synchronization> acquired;               // by this block

[[noreturn]] void fail_in(const char* what, void* code) {
  Dl_info library;
  dladdr(code, &library);
  char where[300];  // as addr2line takes it
  snprintf(where, sizeof where, "%s %#tx", library.dli_fname,
           static_cast<char*>(code) - static_cast<char*>(library.dli_fbase) - 1);
  fail(what, where);
}

bool is_acquired(const void* address) {
  return std::any_of(acquired.begin(), acquired.end(), [&](const Synchronization& h) {
    return h.address == address && (h.thread == int(get_thread_index()) || h.time <= last_barrier);
  });
}

// The address through which a finished block released an access.
const void* find_release_address(const Record& record) {
  for (const Synchronization& h : released[record.block]) {
    if (record.time < h.barrier || (record.thread == h.thread && record.time < h.time)) {
      return h.address;
    }
  }
  return &kUnreleased;
}

bool is_ordered(const Record& record, Time start_time) {
  if (record.time < start_time) return true;
  if (record.earlier && !is_acquired(record.earlier)) return false;
  if (record.time < block_start) return is_acquired(find_release_address(record));
  const int thread = get_thread_index();
  return record.thread == thread || record.time < last_barrier ||
         (record.warp == thread / 32 && record.time < last_warp_barrier[thread / 32]);
}

void record_access(Record& record, Time start_time) {
  const int16_t thread = get_thread_index(), warp = thread / 32;
  Record latest{now, int(get_block_index()), warp, thread, nullptr};
  if (!is_ordered(record, start_time)) {
    latest.earlier = record.earlier;
    if (record.time < block_start) {
      const void* release_address = find_release_address(record);
      latest.earlier =
          !record.earlier || record.earlier == release_address ? release_address : &kUnreleased;
    } else if (record.time >= last_barrier) {
      if (record.thread != thread) latest.thread = kSeveral;
      if (record.warp != warp) latest.warp = kSeveral;
    }
  }
  record = latest;
}

void check_cell(Cell& cell, bool is_shared, Access access, void* code) {
  const Time start_time = is_shared ? block_start : launch_start;
  for (Access other : {Access::kRead, Access::kWrite, Access::kAtomic}) {
    if (other == access && access != Access::kWrite) continue;
    if (!is_ordered(cell.records[int(other)], start_time)) {
      fail_in(is_shared ? "race on shared memory" : "race on global memory", code);
    }
  }
  if (access == Access::kWrite) {
    cell.written = now;
  } else if (cell.written < (is_shared ? block_start : 1)) {
    fail_in("read of uninitialised memory", code);
  }
  record_access(cell.records[int(access)], start_time);
}

bool contains(const Region& region, const void* address, size_t bytes) {
  const size_t offset = uintptr_t(address) - uintptr_t(region.start);
  return offset < region.bytes && bytes <= region.bytes - offset;
}

// Constants of the kernels' own library, which on a GPU would be immediates.
bool is_constant(const void* address) {
  Dl_info here, there;
  dladdr(&kUnreleased, &here);
  return dladdr(address, &there) && there.dli_fbase == here.dli_fbase &&
         uintptr_t(address) - uintptr_t(shared_memory) >= sizeof shared_memory &&
         uintptr_t(address) - uintptr_t(dynamic_shared_memory) >= sizeof dynamic_shared_memory;
}

// Fills memory with garbage, so that even without the hooks nothing can rely on its contents.
void fill_with_garbage(const Region& region) {
  memset(const_cast<char*>(region.start), 0xA5, region.bytes);
}

}  // namespace

void set_dynamic_shared_bytes(size_t bytes) { dynamic_shared_bytes = bytes; }

void* get_dynamic_shared() { return dynamic_shared_memory; }

void* get_static_shared(const void* identity, size_t bytes) {
  if (dynamic_shared_bytes) fail("static shared memory beside dynamic", "get_shared()");
  for (const Region& region : regions) {
    if (region.identity == identity) return const_cast<char*>(region.start);
  }
  char* start = shared_memory + ++shared_objects * kSharedGap + shared_used;
  shared_used += (bytes + 15) / 16 * 16;
  if (shared_used > kSharedLimit) fail("more than 48 KiB of shared memory", "get_shared()");
  fill_with_garbage(regions.emplace_front(Region{start, bytes, Space::kShared, {}, identity}));
  return start;
}

void declare_scratch(void* start, size_t bytes) {
  fill_with_garbage(
      regions.emplace_back(Region{static_cast<char*>(start), bytes, Space::kScratch}));
}

void on_launch(const void* call, size_t call_bytes) {
  launch_start = ++now;
  arguments = {static_cast<const char*>(call), call_bytes, Space::kInput};
  regions.remove_if([](const Region& region) { return region.space == Space::kShared; });
  shared_used = shared_objects = 0;
  regions.push_front({dynamic_shared_memory, dynamic_shared_bytes, Space::kShared});
  released.assign(get_grid_size(), {});
}

void on_block() {
  block_start = last_barrier = ++now;
  std::fill_n(fences, get_block_size(), Fence{});
  acquired.clear();
  for (const Region& region : regions) {
    if (region.space == Space::kShared) fill_with_garbage(region);
  }
}

void on_barrier() { last_barrier = ++now; }
void on_warp_barrier(int warp) { last_warp_barrier[warp] = ++now; }

void on_fence() {
  Fence& fence = fences[get_thread_index()];
  fence.time = ++now, fence.barrier = last_barrier;
  if (fence.last_atomic) acquired.push_back({fence.last_atomic, int(get_thread_index()), now, 0});
}

void on_access(const void* address, size_t bytes, size_t alignment, Access access, void* code) {
#ifdef EMULATOR_CHECKS
  constexpr bool kChecks = true;
#else
  constexpr bool kChecks = false;
#endif
  if (!kChecks || is_unchecked(address)) return;
  if (access == Access::kRead && contains(arguments, address, bytes)) return;
  if (uintptr_t(address) % alignment != 0) fail_in("misaligned access", code);
  const auto region = std::find_if(regions.begin(), regions.end(),
                                   [&](const Region& r) { return contains(r, address, bytes); });
  if (region == regions.end()) {
    if (access == Access::kRead && is_constant(address)) return;
    fail_in("access out of bounds", code);
  }
  if (region->space == Space::kInput) {
    if (access != Access::kRead) fail_in("write to an input", code);
    return;
  }
  if (region->cells.empty()) region->cells.resize(region->bytes / kCellBytes + 1);
  const size_t offset = static_cast<const char*>(address) - region->start;
  for (size_t i = offset / kCellBytes; i <= (offset + bytes - 1) / kCellBytes; i++) {
    check_cell(region->cells[i], region->space == Space::kShared, access, code);
  }
  if (access == Access::kAtomic) {
    Fence& fence = fences[get_thread_index()];
    fence.last_atomic = address;
    if (fence.time == 0) return;
    released[get_block_index()].push_back(
        {address, int(get_thread_index()), fence.time, fence.barrier});
  }
}

extern "C" {

void emulator_forget() { regions.clear(), now = 0, std::fill_n(last_warp_barrier, 32, 0); }

void emulator_declare(const char* start, size_t bytes, bool is_output) {
  regions.push_back({start, bytes, is_output ? Space::kOutput : Space::kInput});
  if (is_output) fill_with_garbage(regions.back());
}

bool emulator_outputs_are_written() {
  return std::all_of(regions.begin(), regions.end(), [](const Region& region) {
    const auto is_written = [](const Cell& cell) { return cell.written != 0; };
    return region.space != Space::kOutput ||
           size_t(std::count_if(region.cells.begin(), region.cells.end(), is_written)) ==
               region.bytes / kCellBytes;
  });
}

#define HOOK(name, parameters, bytes, alignment, access)                       \
  void __tsan_##name parameters {                                              \
    on_access(address, bytes, alignment, access, __builtin_return_address(0)); \
  }
#define HOOKS(size)                                                   \
  HOOK(read##size, (void* address), size, size, Access::kRead)        \
  HOOK(write##size, (void* address), size, size, Access::kWrite)      \
  HOOK(unaligned_read##size, (void* address), size, 1, Access::kRead) \
  HOOK(unaligned_write##size, (void* address), size, 1, Access::kWrite)

// clang-format off
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK(read_range, (void* address, size_t bytes), bytes, 1, Access::kRead)
HOOK(write_range, (void* address, size_t bytes), bytes, 1, Access::kWrite)
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
// clang-format on

// Clang calls these where GCC checks a range.
void* __tsan_memset(void* to, int value, size_t bytes) {
  if (bytes) __tsan_write_range(to, bytes);
  return memset(to, value, bytes);
}
void* __tsan_memcpy(void* to, void* from, size_t bytes) {
  if (bytes) __tsan_read_range(from, bytes), __tsan_write_range(to, bytes);
  return memcpy(to, from, bytes);
}
}

}  // namespace emulator
