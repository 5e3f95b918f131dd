// Interruptible parallel loops on torch's own thread pool. The extension links neither libtorch nor
// OpenMP: Python passes it the addresses of the functions that torch has loaded.
#pragma once

#include <cstdint>

namespace vapgn {

// Everything runs serially until one of these is called. The first takes torch_parallel_for and
// torch_get_num_threads, which torch has from 2.10. The second takes GOMP_parallel and
// at::get_num_threads, and reaches the same threads in an earlier torch.
void use_torch_thread_pool(void* parallel_for, void* get_num_threads);
void use_openmp_thread_pool(void* parallel, void* get_num_threads);

// The threads that a parallel_for started here would have: 1 inside another one.
int thread_count();

// Sets a function that every thread calls periodically, and that throws to abort the kernel.
void set_interrupt_handler(void (*handler)());

// Throws if the interrupt handler does, or if another task of this parallel_for has thrown.
// parallel_for calls it between tasks.
[[gnu::cold]] void check_interrupt();

// Calls check_interrupt periodically from a task whose duration has no small bound.
class InterruptPoller {
 public:
  // `operation_count` is a rough count of the scalar operations since the last call.
  [[gnu::always_inline]] void add_work(int64_t operation_count) {
    if ((operation_count_ += operation_count) < kOperationsPerCheck) return;
    operation_count_ = 0;
    check_interrupt();
  }

 private:
  static constexpr int64_t kOperationsPerCheck = 1 << 22;
  int64_t operation_count_ = 0;
};

void run_tasks(int64_t count, void (*task)(int64_t, const void*), const void* closure);

// Calls task(i) for every i in [0, count), each on the next idle thread.
template <class Task>
void parallel_for(int64_t count, const Task& task) {
  if (count == 1) return task(int64_t{0});
  run_tasks(count, [](int64_t i, const void* f) { (*static_cast<const Task*>(f))(i); }, &task);
}

// Calls task(begin, end) on consecutive ranges of `step` items. The ranges do not depend on the
// number of threads, so neither do sums that are built from them.
template <class Task>
void parallel_ranges(int64_t count, int64_t step, const Task& task) {
  parallel_for((count + step - 1) / step,
               [&](int64_t i) { task(i * step, (i + 1) * step < count ? (i + 1) * step : count); });
}

}  // namespace vapgn
