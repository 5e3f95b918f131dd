// Ball query on the CPU. A query scans targets in row order, one in each lane, until it has k hits.
// Queries whose hits are rare are deferred: they are sorted into packets, and each packet scans
// only the candidates that the BVH lists for it. Bound by the scans, and by the stores of the
// outputs.
#include "ball_query/ball.h"
#include "ball_query/candidates_cpu.h"
#include "common/cpu/batch.h"
#include "common/cpu/checks.h"
#include "common/cpu/transposed_cloud.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

constexpr int kQueriesPerTask = 8 * kPacketSize;
// With fewer, scans of all targets cost less than the BVH's build and traversal.
constexpr int kMinBvhQueries = 128, kMinBvhTargets = 2048;

template <class T, int kDim>
class PairSearch {
  using Targets = TransposedCloud<T, kDim>;
  static constexpr int kDeferred = -1;

 public:
  PairSearch(const BallQuery& p, const PairHeader& pair, int64_t b)
      : pair_(pair),
        x_(get_cloud<T>(p.search.clouds, pair, b, 0)),
        y_(get_cloud<T>(p.search.clouds, pair, b, 1)),
        ball_(p.radius),
        outputs_(p, b),
        algorithm_(p.search.algorithm) {}

  void run() {
    if (ball_.is_wide()) return scan_wide();
    all_targets_.assign(y_);
    std::vector<int> rows(x_.length);
    for (int row = 0; row < x_.length; row++) rows[row] = row;
    if (prefers_bvh(rows.size())) scan_all_targets(rows, {algorithm_, y_.length, outputs_.k});
    if (prefers_bvh(rows.size())) return search_bvh(rows);
    scan_all_targets(rows, ScanBudget::make_unlimited());
  }

 private:
  bool prefers_bvh(int query_count) const {
    if (y_.dim > kTreeDim || query_count == 0) return false;
    if (algorithm_ != Algorithm::kAutomatic) return algorithm_ == Algorithm::kTree;
    return query_count >= kMinBvhQueries && y_.length >= kMinBvhTargets;
  }

  // Adds to a query's `hit_count` hits. Returns their new number, or kDeferred. If it were inlined,
  // the outputs' addresses would be spilled.
  template <class GetTargetRow>
  [[gnu::noinline]] int scan(int row, int hit_count, const Targets& targets,
                             GetTargetRow get_target_row, ScanBudget budget) const {
    const BallOutputs<T> outputs = outputs_;
    const Vector<T> limit = splat<Vector<T>>(ball_.get_limit());
    const T* query = x_[row];
    for (int chunk = 0; chunk < targets.count_chunks(); chunk++) {
      const int first = chunk * Targets::kChunkSize;
      if (budget.is_exhausted(first, hit_count)) return kDeferred;
      Vector<T> distances[Targets::kVectors];
      targets.compute_distances(chunk, query, distances);
      uint64_t hit_mask = 0;
      T values[Targets::kChunkSize];
      VAPGN_UNROLL
      for (int v = 0; v < Targets::kVectors; v++) {
        hit_mask |= uint64_t(get_less_mask(distances[v], limit)) << v * kLanes<T>;
        store(values + v * kLanes<T>, distances[v]);
      }
      for (; hit_mask; hit_mask &= hit_mask - 1) {
        const int i = __builtin_ctzll(hit_mask);
        outputs.write_hit(row, hit_count, values[i], get_target_row(first + i));
        if (++hit_count == outputs.k) return hit_count;
      }
    }
    return hit_count;
  }

  // Removes from `rows` the queries that it completes within the budget.
  void scan_all_targets(std::vector<int>& rows, ScanBudget budget) const {
    parallel_ranges(rows.size(), kQueriesPerTask / 4, [&](int begin, int end) {
      InterruptPoller poller;
      for (int i = begin; i < end; i++) {
        poller.add_work(int64_t(y_.length) * y_.dim / kLanes<T>);
        const int hit_count = scan(rows[i], 0, all_targets_, [](int j) { return j; }, budget);
        if (hit_count == kDeferred) continue;
        outputs_.write_unused(pair_, rows[i], hit_count, 1);
        rows[i] = -1;
      }
    });
    rows.erase(std::remove(rows.begin(), rows.end(), -1), rows.end());
  }

  void search_bvh(const std::vector<int>& rows) const {
    const int count = rows.size(), dim = x_.dim;
    const Buffer<T> points(int64_t(count) * dim);
    for (int64_t i = 0; i < count; i++) {
      for (int k = 0; k < dim; k++) points[i * dim + k] = x_[rows[i]][k];
    }
    const Buffer<Record<T>> queries(count);
    CurveSort<T>::sort(Cloud<T>{points.data(), count, dim}, queries.data());
    const OwnedBvh<T> tree(y_);
    parallel_ranges(count, kQueriesPerTask, [&](int begin, int end) {
      CandidateList<T> candidates(tree, ball_.get_limit());
      Targets targets;
      for (int i = begin; i < end; i++) queries[i].id = rows[queries[i].id];
      for (int i = begin; i < end; i += kPacketSize) {
        search_packet(&queries[i], min(kPacketSize, end - i), candidates, targets);
      }
    });
  }

  // Each round covers a range of y's rows, and keeps in `queries` those that need further rows.
  void search_packet(Record<T>* queries, int query_count, CandidateList<T>& candidates,
                     Targets& targets) const {
    int hit_counts[kPacketSize] = {};
    int64_t capacity = 512 + 16 * int64_t(outputs_.k);
    for (int row = 0; query_count > 0; capacity *= 2) {
      row = candidates.collect(queries, query_count, row, min<int64_t>(capacity, y_.length));
      const auto get_target_row = [rows = candidates.get_rows()](int i) { return rows[i]; };
      targets.assign(candidates.get_count(), y_.dim, [&](int i) { return y_[get_target_row(i)]; });
      for (int i = 0, count = std::exchange(query_count, 0); i < count; i++) {
        if (i + 1 < count) outputs_.prefetch_row(queries[i + 1].id);
        const int hit_count = scan(queries[i].id, hit_counts[i], targets, get_target_row,
                                   ScanBudget::make_unlimited());
        if (hit_count == outputs_.k || row == y_.length) {
          outputs_.write_unused(pair_, queries[i].id, hit_count, 1);
        } else {
          queries[query_count] = queries[i], hit_counts[query_count++] = hit_count;
        }
      }
    }
  }

  void scan_wide() const {
    parallel_ranges(x_.length, kQueriesPerTask / 4, [&](int begin, int end) {
      InterruptPoller poller;
      for (int row = begin; row < end; row++) {
        int hit_count = 0;
        for (int j = 0; j < y_.length && hit_count < outputs_.k; j++) {
          poller.add_work(int64_t(16) * y_.dim);
          T distance;
          if (!ball_.contains_wide(x_[row], y_[j], y_.dim, distance)) continue;
          outputs_.write_hit(row, hit_count++, distance, j);
        }
        outputs_.write_unused(pair_, row, hit_count, 1);
      }
    });
  }

  PairHeader pair_;
  Cloud<T> x_, y_;
  Ball<T> ball_;
  BallOutputs<T> outputs_;
  Algorithm algorithm_;
  Targets all_targets_;
};

template <class T>
void search_batch(const BallQuery& p) {
  const Clouds& c = p.search.clouds;
  prefer_huge_pages(p.search.saved_indices, get_header_offset(c, c.batch) * sizeof(int32_t));
  prefer_huge_pages(p.distance, c.batch * count_results(c, 0) * sizeof(T));
  prefer_huge_pages(p.index, c.batch * count_results(c, 0) * sizeof(int64_t));
  for_each_batch_item(c.batch, c.size[0] + c.size[1], [&](int64_t b) {
    PairHeader& pair = get_saved_header(p.search, b) = make_pair_header(p.search, b);
    pair.is_invalid =
        !is_all_finite(get_cloud<T>(c, pair, b, 0)) || !is_all_finite(get_cloud<T>(c, pair, b, 1));
    const BallOutputs<T> outputs(p, b);
    for (int row = is_searched(pair) ? pair.length[0] : 0; row < c.size[0]; row++) {
      outputs.write_unused(pair, row, 0, 1);
    }
    if (!is_searched(pair)) return;
    c.dim == 3 ? PairSearch<T, 3>(p, pair, b).run() : PairSearch<T, kAnyDim>(p, pair, b).run();
  });
}

}  // namespace

size_t query_ball(const BallQuery& p, const Context&) {
  const Clouds& c = p.search.clouds;
  check_lengths("x_lengths", p.search.lengths[0], c.batch, c.size[0]);
  check_lengths("y_lengths", p.search.lengths[1], c.batch, c.size[1]);
  c.is_float64 ? search_batch<double>(p) : search_batch<float>(p);
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
