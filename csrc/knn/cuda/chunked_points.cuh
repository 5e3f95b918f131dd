// The layout in which the CUDA brute force reads points. A chunk is as many consecutive points as
// one lane keeps in registers. Consecutive chunks are adjacent in memory, so that a warp reads one
// chunk per lane without bank conflicts, four coordinates at a time.
#pragma once

#include "common/cloud.h"
#include "common/cuda/quad.cuh"
#include "common/distance.h"

namespace vapgn::cuda {

template <class T>
constexpr int kChunkSize = 64 / sizeof(T);

template <class T>
struct ChunkedPoints {
  static constexpr int kChunk = kChunkSize<T>, kQuads = kChunk / 4;

  Quad<T>* quads;  // (dim, kQuads, pitch)
  int pitch;       // at least the number of chunks

  VAPGN_DEVICE Quad<T>& get_quad(int axis, int quad, int chunk) const {
    return (quads + chunk)[(int64_t(axis) * kQuads + quad) * pitch];
  }

  VAPGN_DEVICE T& get_coordinate(int axis, unsigned point) const {
    return get_quad(axis, point % kChunk / 4, point / kChunk).at[point % 4];
  }

  // The points from `first` on, which starts a chunk.
  VAPGN_DEVICE ChunkedPoints slice(unsigned first) const { return {quads + first / kChunk, pitch}; }

  // The first point of a chunk that is at exactly `distance` from point `query` of `queries`.
  template <Norm N>
  VAPGN_DEVICE int find_point(int dim, int chunk, ChunkedPoints queries, int query,
                              Bits<T> distance) const {
    T d[kChunk];
    VAPGN_UNROLL
    for (int i = 0; i < kChunk; i++) d[i] = get_zero_distance<T>();
    for (int axis = 0; axis < dim; axis++) {
      const T coordinate = queries.get_coordinate(axis, query);
      VAPGN_UNROLL
      for (int quad = 0; quad < kQuads; quad++) {
        const Quad<T> values = get_quad(axis, quad, chunk);
        VAPGN_UNROLL
        for (int i = 0; i < 4; i++) {
          d[4 * quad + i] = add_axis<N>(d[4 * quad + i], coordinate - values.at[i]);
        }
      }
    }
    int first = kChunk - 1;
    VAPGN_UNROLL
    for (int i = kChunk - 2; i >= 0; i--) first = bit_cast<Bits<T>>(d[i]) == distance ? i : first;
    return chunk * kChunk + first;
  }
};

}  // namespace vapgn::cuda
