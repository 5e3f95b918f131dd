// Divides a batch among the CPU's threads.
#pragma once

#include "common/cpu/threads.h"
#include "common/scalar.h"

namespace vapgn::VAPGN_BACKEND {

// Calls process(b) for each batch item, which has `row_count` rows. If the items can occupy all
// threads, each runs on one. Otherwise they run in sequence, and the parallel loops inside
// `process` use the threads.
template <class Process>
void for_each_batch_item(int64_t batch, int64_t row_count, Process process) {
  constexpr int64_t kMinRows = 2048;  // per task; and per thread, to share one item
  const int64_t rows = row_count + 1, threads = thread_count();
  const bool has_idle_threads = 8 * batch < 7 * round_up(batch, threads);
  if (has_idle_threads && rows >= 2 * kMinRows * min(batch, threads)) {
    for (int64_t b = 0; b < batch; b++) process(b);
    return;
  }
  parallel_ranges(batch, ceil_div(kMinRows / 2, rows), [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; b++) process(b);
  });
}

}  // namespace vapgn::VAPGN_BACKEND
