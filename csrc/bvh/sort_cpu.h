// Sorts a cloud along a Hilbert curve, most significant bits first. A large range is partitioned
// into buckets by all threads, and a range that fits the cache is radix-sorted by one.
//
// Only as many bits are sorted as a range of its size needs. Points with equal bits are sorted
// again by further bits, and when none remain, within their own bounding box. So an outlier or a
// dense cluster costs a few more passes and does not degrade the tree. Every step is stable.
#pragma once

#include <algorithm>
#include <vector>

#include "bvh/hilbert.h"
#include "bvh/layout.h"
#include "common/cpu/buffer.h"
#include "common/cpu/threads.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
class CurveSort {
  using Point = Record<T>;
  static constexpr int kKeyBits = 3 * kCurveLevels<unsigned>;
  static constexpr int kBatch = 256;          // points whose keys are computed together
  static constexpr int kMaxUnsortedRun = 24;  // of points that may stay in any order

 public:
  static constexpr int kMaxCachedPoints = 1 << 15;  // the most points that one thread sorts whole

  static void sort(Cloud<T> cloud, Point* out) {
    if (cloud.dim == 3) {
      const auto get_point = [p = cloud.points](int i) {
        return make_record(Cloud<T>{p, 0, 3}, i);
      };
      sort_range(get_point, cloud.length, out, {}, kKeyBits);
    } else {
      sort_range([cloud](int i) { return make_record(cloud, i); }, cloud.length, out, {}, kKeyBits);
    }
  }

 private:
  // A cube of cells. Coordinates are halved first, so that no difference overflows.
  struct Frame {
    T half_low[3], scale;
  };

  // Writes get_point(0) to get_point(count - 1) in order. Their keys agree in the first
  // `known_bits`.
  template <class GetPoint>
  static void sort_range(GetPoint get_point, int count, Point* out, Frame frame, int known_bits) {
    if (known_bits > kKeyBits - 4) {
      frame = compute_frame(get_point, count);
      known_bits = 0;
    }
    if (count <= kMaxUnsortedRun || !is_finite(frame.scale)) {  // the points coincide
      parallel_ranges(count, kMaxCachedPoints, [&](int begin, int end) {
        for (int i = begin; i < end; i++) out[i] = get_point(i);
      });
    } else if (count <= kMaxCachedPoints) {
      radix_sort(get_point, count, out, frame, known_bits);
    } else {
      partition(get_point, count, out, frame, known_bits);
    }
  }

  static void sort_in_place(Point* points, int count, Frame frame, int known_bits) {
    if (count <= kMaxUnsortedRun) return;
    const Buffer<Point> copy(count);
    std::copy_n(points, count, copy.data());
    sort_range([from = copy.data()](int i) { return from[i]; }, count, points, frame, known_bits);
  }

  template <class GetPoint>
  static Frame compute_frame(GetPoint get_point, int count) {
    struct Bounds {
      T low[3], high[3];
    };
    std::vector<Bounds> parts(ceil_div(count, kMaxCachedPoints));
    parallel_ranges(count, kMaxCachedPoints, [&](int begin, int end) {
      using V = Vector<T>;
      V low[3], high[3];
      for (int k = 0; k < 3; k++) low[k] = high[k] = splat<V>(get_point(begin).at[k]);
      for (int first = begin; first < end; first += kBatch) {
        const int count = min(kBatch, end - first);
        alignas(64) T axes[3][kBatch];
        for (int i = 0; i < count; i++) {
          const Point p = get_point(first + i);
          for (int k = 0; k < 3; k++) axes[k][i] = p.at[k];
        }
        for (int k = 0; k < 3; k++) {
          std::fill(axes[k] + count, axes[k] + round_up(count, kLanes<T>), axes[k][0]);
          for (int i = 0; i < count; i += kLanes<T>) {
            low[k] = min(low[k], load(axes[k] + i)), high[k] = max(high[k], load(axes[k] + i));
          }
        }
      }
      Bounds& part = parts[begin / kMaxCachedPoints];
      for (int k = 0; k < 3; k++)
        part.low[k] = reduce_min(low[k])[0], part.high[k] = reduce_max(high[k])[0];
    });
    Frame frame{};
    T half_side = 0;
    for (int k = 0; k < 3 && count > 0; k++) {
      T low = kInfinity<T>, high = -low;
      for (const Bounds& part : parts) low = min(low, part.low[k]), high = max(high, part.high[k]);
      frame.half_low[k] = low / 2;
      half_side = max(half_side, high / 2 - low / 2);
    }
    frame.scale = T((1 << kCurveLevels<unsigned>)-0.5) / half_side;
    return frame;
  }

  // Calls visit(i, digit) for i in [begin, end), with the `bits` of its key after the known ones.
  template <class GetPoint, class Visit>
  VAPGN_INLINE static void for_each_digit(GetPoint get_point, int begin, int end, Frame frame,
                                          int known_bits, int bits, Visit visit) {
    for (int first = begin; first < end; first += kBatch) {
      const int count = min(kBatch, end - first);
      alignas(64) int cells[3][kBatch];
      alignas(64) unsigned digits[kBatch];
      for (int i = 0; i < count; i++) {
        const Point p = get_point(first + i);
        for (int k = 0; k < 3; k++) cells[k][i] = (p.at[k] / 2 - frame.half_low[k]) * frame.scale;
      }
      for (int i = 0; i < count; i++) {
        const unsigned key = compute_hilbert_key<unsigned>(cells[0][i], cells[1][i], cells[2][i]);
        digits[i] = key << (32 - kKeyBits + known_bits) >> (32 - bits);
      }
      for (int i = 0; i < count; i++) visit(first + i, digits[i]);
    }
  }

  template <class GetPoint>
  static void radix_sort(GetPoint get_point, int count, Point* out, Frame frame, int known_bits) {
    struct Entry {
      unsigned digit, index;
    };
    // A surface fills about 4 of every 8 octants, so it takes 3 bits to divide its points by 4.
    const int magnitude = 32 - __builtin_clz(count);
    const int bits = min(min(3 * magnitude / 2, 22), kKeyBits - known_bits);
    const int low_bits = bits / 2, low_mask = (1 << low_bits) - 1, high_bits = bits - low_bits;

    int low_starts[1 << 11], high_starts[1 << 11];
    std::fill_n(low_starts, 1 << low_bits, 0);
    std::fill_n(high_starts, 1 << high_bits, 0);
    const Buffer<Entry> buffer(2 * count);
    Entry *entries = buffer.data(), *temporary = entries + count;
    for_each_digit(get_point, 0, count, frame, known_bits, bits, [&](unsigned i, unsigned digit) {
      entries[i] = {digit, i};
      low_starts[digit & low_mask]++;
      high_starts[digit >> low_bits]++;
    });
    convert_counts_to_offsets(low_starts, 1 << low_bits);
    convert_counts_to_offsets(high_starts, 1 << high_bits);
    for (int i = 0; i < count; i++)
      temporary[low_starts[entries[i].digit & low_mask]++] = entries[i];
    for (int i = 0; i < count; i++)
      entries[high_starts[temporary[i].digit >> low_bits]++] = temporary[i];
    for (int i = 0; i < count; i++) out[i] = get_point(entries[i].index);

    for (int i = 0; i + kMaxUnsortedRun < count; i++) {
      if (entries[i].digit != entries[i + kMaxUnsortedRun].digit) continue;
      int end = i + kMaxUnsortedRun;
      while (end < count && entries[end].digit == entries[i].digit) end++;
      sort_in_place(out + i, end - i, frame, known_bits + bits);
      i = end - 1;
    }
  }

  static void convert_counts_to_offsets(int* counts, int size) {
    for (int i = 0, sum = 0; i < size; i++) sum += std::exchange(counts[i], sum);
  }

  template <class GetPoint>
  static void partition(GetPoint get_point, int count, Point* out, Frame frame, int known_bits) {
    const int bits = min(count > 16 * kMaxCachedPoints ? 12 : 9, kKeyBits - known_bits),
              buckets = 1 << bits;
    const int part_size = max(kMaxCachedPoints / 4, ceil_div(count, 4 * thread_count()));
    const int parts = ceil_div(count, part_size);
    std::vector<int> next_offsets(parts * buckets), starts(buckets + 1);
    {
      const Buffer<uint16_t> digits(count);
      parallel_ranges(count, part_size, [&](int begin, int end) {
        int* counts = &next_offsets[begin / part_size * buckets];
        for_each_digit(get_point, begin, end, frame, known_bits, bits,
                       [&](int i, unsigned digit) { counts[digits[i] = digit]++; });
      });
      for (int bucket = 0, sum = 0; bucket < buckets; starts[++bucket] = sum) {
        for (int part = 0; part < parts; part++) {
          sum += std::exchange(next_offsets[part * buckets + bucket], sum);
        }
      }
      parallel_ranges(count, part_size, [&](int begin, int end) {
        int* offsets = &next_offsets[begin / part_size * buckets];
        for (int i = begin; i < end; i++) {
          Point* destination = out + offsets[digits[i]]++;
          *destination = get_point(i);
          // There are too many streams for the hardware prefetcher.
          __builtin_prefetch(destination + 4, 1);
        }
      });
    }

    // A bucket with much of the range is sorted by all threads, and any other by one.
    const auto sort_bucket_if = [&](int bucket, bool is_large) {
      const int size = starts[bucket + 1] - starts[bucket];
      if ((size > max(part_size, kMaxCachedPoints)) != is_large) return;
      sort_in_place(out + starts[bucket], size, frame, known_bits + bits);
    };
    for (int bucket = 0; bucket < buckets; bucket++) sort_bucket_if(bucket, true);
    parallel_ranges(buckets, 8, [&](int begin, int end) {
      for (int bucket = begin; bucket < end; bucket++) sort_bucket_if(bucket, false);
    });
  }
};

}  // namespace vapgn::VAPGN_BACKEND
