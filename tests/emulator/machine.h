// The emulated GPU. scheduler.cpp runs the threads, and checker.cpp checks their memory accesses.
#pragma once

#include <cstddef>
#include <cstdint>

namespace emulator {

struct Site {
  const char* file;
  int line;
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

// The scheduler.

enum class Collective { kSync, kShuffle, kBallot, kMatch, kAdd, kMin };

// Throws std::runtime_error at the first fault.
void run_grid(int64_t blocks, int threads, const void* call, size_t call_bytes,
              void (*kernel)(const void* call));
bool barrier(bool vote, Site site);
unsigned run_collective(Collective kind, unsigned mask, unsigned value, int lane, Site site);

unsigned get_thread_index();
unsigned get_block_index();
unsigned get_block_size();
unsigned get_grid_size();
int get_multiprocessor_count();

// Whether an address is on an emulated thread's stack, or no emulated thread is running.
bool is_unchecked(const void* address);
[[noreturn]] void fail(const char* what, const char* where);

// Stable sorts by a range of bits. The first is a launch of its own, of one emulated thread, so
// that the checker sees what it reads and writes.
void sort_pairs(const unsigned* keys, const unsigned* values, unsigned* sorted_keys,
                unsigned* sorted_values, int64_t count, int end_bit);
void sort_keys(unsigned* keys, int count, int begin_bit, int end_bit);

// The checker.

enum class Access { kRead, kWrite, kAtomic };

void* get_static_shared(const void* identity, size_t bytes);
void* get_dynamic_shared();
void set_dynamic_shared_bytes(size_t bytes);  // for the next launch
void declare_scratch(void* start, size_t bytes);

void on_launch(const void* call, size_t call_bytes);
void on_block();
void on_barrier();
void on_warp_barrier(int warp);
void on_fence();
void on_access(const void* address, size_t bytes, size_t alignment, Access access, void* code);

}  // namespace emulator
