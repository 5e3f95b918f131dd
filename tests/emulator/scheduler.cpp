// Runs a grid one block at a time, with a fiber for each thread. A thread runs until it reaches a
// barrier or a warp collective, so lanes are as far from lockstep as CUDA allows.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "machine.h"

namespace emulator {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 << 10, kGuardBytes = 64 << 10;

enum class Order { kForward, kReverse, kShuffled };
enum class State { kReady, kAtCollective, kAtBarrier, kDone };

struct Thread {
  State state;
  Site site;
  Collective kind;
  unsigned value, result;
  int lane;
  bool has_stack;
  jmp_buf resume;
};

Thread threads[kMaxThreads];
jmp_buf scheduler;
char* stacks;
char fault[512];

Order order = Order::kForward;
std::mt19937 shuffler;
int multiprocessor_count = 1;
int64_t launches = 0;

int running = -1, block, blocks, threads_per_block;
void (*kernel)(const void*);
const void* call;

void suspend(State state, Site site) {
  Thread& self = threads[running];
  self.state = state;
  self.site = site;
  if (_setjmp(self.resume) == 0) _longjmp(scheduler, 1);
}

void run_fiber() {
  for (;;) {
    kernel(call);
    suspend(State::kDone, {});
  }
}

// ucontext only gives a fiber its stack. Switching by longjmp saves a system call each time.
void resume(int index) {
  running = index;
  if (_setjmp(scheduler) == 0) {
    if (threads[index].has_stack) _longjmp(threads[index].resume, 1);
    threads[index].has_stack = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks + index * kStackBytes + kGuardBytes;
    // Staggered, or the tops of all stacks would compete for the same cache sets.
    context.uc_stack.ss_size = kStackBytes - kGuardBytes - index % 64 * 320;
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
  }
  running = -1;
  if (fault[0]) throw std::runtime_error(fault);
}

[[noreturn]] void throw_at(const char* what, Site site) {
  snprintf(fault, sizeof fault, "%s at %s:%d, block %d", what, site.file, site.line, block);
  throw std::runtime_error(fault);
}

std::vector<int> get_schedule(int count) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (order == Order::kReverse) std::reverse(indices.begin(), indices.end());
  if (order == Order::kShuffled) std::shuffle(indices.begin(), indices.end(), shuffler);
  return indices;
}

bool is_at_same_site(const Thread& a, const Thread& b) {
  return a.state == b.state && a.site.line == b.site.line;
}

// Completes the collective that a warp waits at. Returns false if it waits at none.
bool complete_collective(int warp, int size) {
  Thread* lanes = threads + warp * kWarp;
  const Thread* waiting_thread = std::find_if(
      lanes, lanes + size, [](const Thread& lane) { return lane.state == State::kAtCollective; });
  if (waiting_thread == lanes + size) return false;
  unsigned ballot = 0, sum = 0, minimum = ~0u;
  for (int i = 0; i < kWarp; i++) {
    if (i >= size || !is_at_same_site(lanes[i], *waiting_thread) ||
        lanes[i].kind != waiting_thread->kind) {
      throw_at("warp collective that not every lane reaches", waiting_thread->site);
    }
    ballot |= unsigned(lanes[i].value != 0) << i;
    sum += lanes[i].value;
    minimum = std::min(minimum, lanes[i].value);
  }
  const Collective kind = waiting_thread->kind;
  if (kind == Collective::kSync) on_warp_barrier(warp);
  for (Thread* lane = lanes; lane < lanes + kWarp; lane++) {
    lane->state = State::kReady;
    lane->result = kind == Collective::kShuffle  ? lanes[lane->lane % kWarp].value
                   : kind == Collective::kBallot ? ballot
                   : kind == Collective::kAdd    ? sum
                   : kind == Collective::kMin    ? minimum
                                                 : 0;
    for (int i = 0; kind == Collective::kMatch && i < kWarp; i++) {
      lane->result |= unsigned(lanes[i].value == lane->value) << i;
    }
  }
  return true;
}

// The same for the block's barrier.
bool complete_barrier() {
  Thread *first = threads, *end = threads + threads_per_block;
  const Thread* waiting_thread =
      std::find_if(first, end, [](const Thread& t) { return t.state == State::kAtBarrier; });
  if (waiting_thread == end) return false;
  if (!std::all_of(first, end,
                   [&](const Thread& t) { return is_at_same_site(t, *waiting_thread); })) {
    throw_at("barrier that not every thread reaches", waiting_thread->site);
  }
  const bool any = std::any_of(first, end, [](const Thread& t) { return t.value != 0; });
  for (Thread* thread = first; thread < end; thread++) {
    thread->state = State::kReady;
    thread->result = any;
  }
  on_barrier();
  return true;
}

void run_block() {
  on_block();
  for (int i = 0; i < threads_per_block; i++) threads[i].state = State::kReady;
  do {
    for (int warp : get_schedule((threads_per_block + kWarp - 1) / kWarp)) {
      const std::vector<int> lanes =
          get_schedule(std::min(kWarp, threads_per_block - warp * kWarp));
      do {
        for (int lane : lanes) resume(warp * kWarp + lane);
      } while (complete_collective(warp, lanes.size()));
    }
  } while (complete_barrier());
}

void allocate_stacks() {
  void* memory = mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  stacks = static_cast<char*>(memory);
  for (int i = 0; i < kMaxThreads; i++) mprotect(stacks + i * kStackBytes, kGuardBytes, PROT_NONE);
}

}  // namespace

void run_grid(int64_t grid, int size, const void* arguments, size_t bytes,
              void (*function)(const void*)) {
  if (grid < 1 || grid > INT32_MAX || size < 1 || size > kMaxThreads) {
    throw std::runtime_error("invalid launch configuration");
  }
  if (!stacks) allocate_stacks();
  if (fault[0]) {  // the last launch left its fibers in the middle of a kernel
    for (Thread& thread : threads) thread.has_stack = false;
    fault[0] = 0;
  }
  blocks = grid, threads_per_block = size, kernel = function, call = arguments;
  launches++;
  on_launch(arguments, bytes);
  for (int index : get_schedule(blocks)) {
    block = index;
    run_block();
  }
}

bool barrier(bool vote, Site site) {
  threads[running].value = vote;
  suspend(State::kAtBarrier, site);
  return threads[running].result;
}

unsigned run_collective(Collective kind, unsigned mask, unsigned value, int lane, Site site) {
  if (mask != ~0u) fail("collective on part of a warp, which is not emulated", site.file);
  if (lane < 0) fail("shuffle from a negative lane", site.file);
  Thread& self = threads[running];
  self.kind = kind, self.value = value, self.lane = lane;
  suspend(State::kAtCollective, site);
  return self.result;
}

unsigned get_thread_index() { return running; }
unsigned get_block_index() { return block; }
unsigned get_block_size() { return threads_per_block; }
unsigned get_grid_size() { return blocks; }
int get_multiprocessor_count() { return multiprocessor_count; }

bool is_unchecked(const void* address) {
  return running < 0 ||
         uintptr_t(address) - uintptr_t(stacks + running * kStackBytes) < kStackBytes;
}

void fail(const char* what, const char* where) {
  snprintf(fault, sizeof fault, "%s at %s, block %d, thread %d", what, where, block, running);
  _longjmp(scheduler, 1);
}

extern "C" void emulator_configure(int new_order, int new_multiprocessors) {
  order = Order(new_order);
  multiprocessor_count = new_multiprocessors;
  shuffler.seed(0);
}

extern "C" int64_t emulator_launches() { return launches; }

}  // namespace emulator
