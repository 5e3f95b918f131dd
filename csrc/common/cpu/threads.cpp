#include "common/cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <stdexcept>
#include <thread>

namespace vapgn {
namespace {

using RangeFunction = void(int64_t begin, int64_t end, void* context);
int32_t (*torch_parallel_for)(int64_t begin, int64_t end, int64_t grain, RangeFunction*, void*);
int32_t (*torch_get_num_threads)(uint32_t* count);

void (*gomp_parallel)(void (*function)(void*), void* context, unsigned threads, unsigned flags);
int (*aten_get_num_threads)();

void (*interrupt_handler)();

struct TaskQueue {
  int64_t count;
  void (*task)(int64_t, const void*);
  const void* closure;
  std::thread::id calling_thread = std::this_thread::get_id();
  std::atomic<bool> has_failed{false};
  std::exception_ptr first_error{};
  alignas(64) std::atomic<int64_t> next_task{0};
  std::atomic<int> active_workers{0};

  template <class Function>
  void run_and_store_error(const Function& function) {
    try {
      function();
    } catch (...) {  // an exception must not leave the thread pool's parallel region
      if (!has_failed.exchange(true)) first_error = std::current_exception();
    }
  }
};

thread_local TaskQueue* current_queue = nullptr;

// Only the calling thread can handle a signal, so it waits here and not at the pool's barrier.
void wait_for_workers(const TaskQueue& queue) {
  using namespace std::chrono;
  const auto spin_deadline = steady_clock::now() + 10ms;
  while (queue.active_workers > 0) {
    if (steady_clock::now() < spin_deadline) {
      std::this_thread::yield();
    } else {
      check_interrupt();
      std::this_thread::sleep_for(100us);
    }
  }
}

void run_worker(void* context) {
  TaskQueue& queue = *static_cast<TaskQueue*>(context);
  current_queue = &queue;
  queue.active_workers++;
  queue.run_and_store_error([&] {
    for (int64_t i; (i = queue.next_task++) < queue.count;) {
      check_interrupt();
      queue.task(i, queue.closure);
    }
  });
  queue.active_workers--;
  if (std::this_thread::get_id() == queue.calling_thread) {
    queue.run_and_store_error([&] { wait_for_workers(queue); });
  }
  current_queue = nullptr;
}

}  // namespace

void use_torch_thread_pool(void* parallel_for, void* get_num_threads) {
  torch_parallel_for = reinterpret_cast<decltype(torch_parallel_for)>(parallel_for);
  torch_get_num_threads = reinterpret_cast<decltype(torch_get_num_threads)>(get_num_threads);
}

void use_openmp_thread_pool(void* parallel, void* get_num_threads) {
  gomp_parallel = reinterpret_cast<decltype(gomp_parallel)>(parallel);
  aten_get_num_threads = reinterpret_cast<decltype(aten_get_num_threads)>(get_num_threads);
}

int thread_count() {
  if (current_queue) return 1;
  if (aten_get_num_threads) return aten_get_num_threads();
  uint32_t count = 1;
  if (torch_get_num_threads) torch_get_num_threads(&count);
  return count;
}

void set_interrupt_handler(void (*handler)()) { interrupt_handler = handler; }

void check_interrupt() {
  if (current_queue && current_queue->has_failed) throw std::runtime_error("another task failed");
  if (interrupt_handler) interrupt_handler();
}

void run_tasks(int64_t count, void (*task)(int64_t, const void*), const void* closure) {
  const int64_t worker_count = std::min<int64_t>(count, thread_count());
  if (worker_count <= 1) {
    for (int64_t i = 0; i < count; i++) {
      check_interrupt();
      task(i, closure);
    }
    return;
  }
  TaskQueue queue{count, task, closure};
  const auto run_range = [](int64_t, int64_t, void* context) { run_worker(context); };
  if (gomp_parallel) {
    gomp_parallel(run_worker, &queue, 0, 0);  // the default team, as in ATen, so none is resized
  } else if (torch_parallel_for(0, worker_count, 1, run_range, &queue) != 0) {
    throw std::runtime_error("torch's thread pool failed");
  }
  if (queue.first_error) std::rethrow_exception(queue.first_error);
}

}  // namespace vapgn
