// The parts of the layout that both devices share. A cloud is sorted along a Hilbert curve and cut
// into leaves, under a wide tree of tight boxes. The same order serves it as queries and as
// targets.
//
// A bound goes through the same operations as a distance, on differences that are no larger, and
// rounding is monotone. So pruning needs no margin, and the results have brute force's bits.
#pragma once

#include "bvh/bvh.h"
#include "common/cloud.h"
#include "common/distance.h"

namespace vapgn::VAPGN_BACKEND {

// A point and its row. With fewer than three dimensions the rest are 0, which changes no distance.
template <class T>
struct alignas(16) Record {
  T at[kTreeDim];
  Bits<T> id;
};

template <class T>
VAPGN_INLINE Record<T> make_record(Cloud<T> cloud, int i) {
  const T* p = cloud[i];
  return {{p[0], cloud.dim > 1 ? p[1] : 0, cloud.dim > 2 ? p[2] : 0}, Bits<T>(i)};
}

// Above every row, and -1 as an index.
template <class T>
constexpr Bits<T> kNoId = ~Bits<T>(0);

// A tree's first bytes.
struct BvhHeader {
  int32_t length, is_invalid;
};
constexpr int kBvhHeaderBytes = 64;

int64_t tree_bytes(int size, bool is_float64);

// A tree's header, with its length clamped because a caller can forge a tree.
VAPGN_INLINE BvhHeader load_header(const void* tree, int size) {
  const BvhHeader header = *static_cast<const BvhHeader*>(tree);
  return {max(0, min(header.length, size)), header.is_invalid};
}

// The difference along one axis between a point and an interval, and between two intervals.
template <class V>
VAPGN_INLINE V get_axis_gap(V point, V low, V high) {
  return point - min(max(point, low), high);
}

template <class V>
VAPGN_INLINE V get_axis_gap(V a_low, V a_high, V b_low, V b_high) {
  return max(max(a_low - b_high, b_low - a_high), V{});
}

// Consecutive queries are searched together, as a packet. Where targets are much denser, those
// queries share few leaves, so packets are narrower.
VAPGN_INLINE int get_packet_width(int lanes, int64_t queries, int64_t targets) {
  return targets > 256 * queries ? 1 : targets > 16 * queries ? max(1, lanes / 4) : lanes;
}

}  // namespace vapgn::VAPGN_BACKEND
