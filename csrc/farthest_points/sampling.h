// The sampling loop and its special cases, on both devices.
//
// A sampler keeps each point's squared distance to its nearest sample. Its add_sample(row) lowers
// those distances and returns the farthest point. A sample's own distance is 0, so none is selected
// twice while the largest distance is positive.
//
// A group is the threads that share a cloud: one on the CPU, and a block on CUDA. All of them make
// each call here. It has get_rank(), get_size(), synchronize(), any(condition),
// reduce(value, combine), and add_work(operation_count), which may throw on an interrupt.
#pragma once

#include "common/wide_distance.h"
#include "farthest_points/farthest_points.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
struct alignas(2 * sizeof(T)) FarthestPoint {
  T distance;
  Bits<T> row;
};

template <class T>
VAPGN_INLINE FarthestPoint<T> get_farther(FarthestPoint<T> a, FarthestPoint<T> b) {
  return precedes(a.distance, b.row, b.distance, a.row) ? b : a;
}

// One cloud of a batch.
template <class T>
struct SamplingTask {
  Cloud<T> cloud;
  int64_t* samples;
  int64_t start;
  int slot_count, sample_count;
  bool has_valid_arguments;  // its length and its start

  VAPGN_INLINE SamplingTask(const FarthestPoints& p, int64_t b)
      : samples(p.samples + b * p.k), start(p.starts ? p.starts[b] : p.start), slot_count(p.k) {
    const int length = read_length(p.lengths, b, p.size);
    const T* points = static_cast<const T*>(p.points) + b * p.size * p.dim;
    cloud = {points, length < 0 ? p.size : length, p.dim};
    sample_count = min(p.k, cloud.length);
    has_valid_arguments = start >= 0 && start < length;
  }
};

// Selects samples until the task has enough or the largest distance is 0, subnormal or infinite.
// Returns their number.
template <class T, class Sampler, class Group>
VAPGN_DEVICE int select_samples(const SamplingTask<T>& task, Sampler&& sampler, Group& group) {
  int64_t* slot = task.samples;  // with no address to compute, CUDA's store needs no branch
  for (int count = 1, row = task.start;; count++, slot++) {
    if (group.get_rank() == 0) *slot = row;
    if (count == task.sample_count) return count;
    const FarthestPoint<T> farthest = sampler.add_sample(row);
    if (!is_in_range(farthest.distance)) return count;
    row = farthest.row;
  }
}

// Whether predicate(coordinate) holds for any coordinate of the cloud.
template <class T, class Group, class Predicate>
VAPGN_DEVICE bool has_coordinate(Cloud<T> cloud, Group& group, Predicate predicate) {
  bool is_found = false;
  const int64_t count = int64_t(cloud.length) * cloud.dim;
  for (int64_t i = group.get_rank(); i < count; i += group.get_size()) {
    is_found |= predicate(cloud.points[i]);
  }
  return group.any(is_found);
}

// False only if every squared distance between distinct points is a normal number.
template <class T, class Group>
VAPGN_DEVICE bool may_leave_range(Cloud<T> cloud, Group& group) {
  const T low = 2 * sqrt(kMinNormal<T>) / std::numeric_limits<T>::epsilon();
  const T high = sqrt(std::numeric_limits<T>::max() / 8 / cloud.dim);
  return has_coordinate(cloud, group,
                        [=](T x) { return x != 0 && (abs(x) < low || abs(x) > high); });
}

// The sampler for distances outside the range of T. It reports them scaled into that range.
template <class T, class Group>
class WideSampler {
 public:
  VAPGN_DEVICE WideSampler(Cloud<T> cloud, WideDistance<T>* distances, Group& group)
      : cloud_(cloud), distances_(distances), group_(group) {
    for (int i = group.get_rank(); i < cloud.length; i += group.get_size()) distances[i] = {0, 2};
  }

  VAPGN_DEVICE FarthestPoint<T> add_sample(int row) {
    // With complemented rows, the largest WideNeighbor is the farthest point with the lowest row.
    using Entry = WideNeighbor<T>;
    const auto get_larger = [](Entry a, Entry b) { return a < b ? b : a; };
    Entry farthest{{0, -2}, 0};
    VAPGN_NO_UNROLL
    for (int i = group_.get_rank(); i < cloud_.length; i += group_.get_size()) {
      const auto distance =
          WideDistance<T>::compute(Metric::kSquared, cloud_[i], cloud_[row], cloud_.dim);
      if (Entry{distance, 0} < Entry{distances_[i], 0}) distances_[i] = distance;
      farthest = get_larger(farthest, {distances_[i], ~Bits<T>(i)});
    }
    group_.add_work(int64_t(16) * cloud_.length * cloud_.dim);
    farthest = group_.reduce(farthest, get_larger);
    return {farthest.distance.scaled, ~farthest.index};
  }

 private:
  Cloud<T> cloud_;
  WideDistance<T>* distances_;
  Group& group_;
};

// Writes the slots after the `count` that select_samples filled, which is 0 for an invalid cloud.
// If count is below task.sample_count, `scratch` must have an element for each point.
template <class T, class Group>
VAPGN_DEVICE void complete_samples(const SamplingTask<T>& task, int count, WideDistance<T>* scratch,
                                   Group& group) {
  const int rank = group.get_rank(), size = group.get_size();
  for (int i = task.sample_count + rank; i < task.slot_count; i += size) task.samples[i] = -1;
  if (count == task.sample_count) return;
  if (count > 0 && may_leave_range(task.cloud, group)) {
    count = select_samples(task, WideSampler<T, Group>(task.cloud, scratch, group), group);
  }

  // Every remaining row coincides with a sample, so they tie. Those needed are below sample_count.
  int* is_selected = reinterpret_cast<int*>(scratch);
  group.synchronize();
  for (int row = rank; row < task.sample_count; row += size) is_selected[row] = false;
  group.synchronize();
  for (int i = rank; i < count; i += size) {
    if (task.samples[i] < task.sample_count) is_selected[task.samples[i]] = true;
  }
  group.synchronize();
  for (int row = 0; rank == 0 && count < task.sample_count; row++) {
    if (!is_selected[row]) task.samples[count++] = row;
  }
}

}  // namespace vapgn::VAPGN_BACKEND
