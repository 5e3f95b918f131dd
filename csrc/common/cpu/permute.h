// Moves values between the lanes of vectors.
#pragma once

#include <array>

#include "common/cpu/simd.h"

namespace vapgn::VAPGN_BACKEND {

// For each mask of lanes, the indices of their 32-bit words, one in each byte.
template <int Lanes>
inline constexpr auto kSelectedWords = [] {
  constexpr int kWordsPerLane = 8 / Lanes;
  std::array<uint64_t, 1 << Lanes> table{};
  for (int lanes = 0; lanes < 1 << Lanes; lanes++) {
    for (int word = 7; word >= 0; word--) {
      if (lanes >> word / kWordsPerLane & 1) table[lanes] = table[lanes] << 8 | word;
    }
  }
  return table;
}();

// Stores the lanes whose bits are set in `lanes`, consecutively. It may write a whole vector.
template <class T>
VAPGN_INLINE void store_selected(T* to, Vector<T> values, unsigned lanes) {
#if defined(__AVX512F__)
  store(to, Vector<T>(sizeof(T) == 4 ? _mm512_maskz_compress_epi32(lanes, __m512i(values))
                                     : _mm512_maskz_compress_epi64(lanes, __m512i(values))));
#elif defined(__AVX2__)
  const __m256i words = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kSelectedWords<kLanes<T>>[lanes]));
  store(to, Vector<T>(_mm256_permutevar8x32_epi32(__m256i(values), words)));
#else
  VAPGN_UNROLL
  for (int i = 0; i < kLanes<T>; i++) *to = values[i], to += lanes >> i & 1;
#endif
}

// Transposes the square matrix whose rows are the vectors at `rows`.
template <class V, int Stride = 1>
VAPGN_INLINE void transpose(V* rows) {
  constexpr int kWidth = kLanes<Element<V>>;
  constexpr auto kIndices = std::make_index_sequence<kWidth>();
  Bits<V> is_upper;
  VAPGN_UNROLL
  for (int lane = 0; lane < kWidth; lane++) is_upper[lane] = lane & Stride;
  VAPGN_UNROLL
  for (int i = 0; i < kWidth; i++) {
    if (i & Stride) continue;
    const V a = rows[i], b = rows[i + Stride];
    rows[i] = is_upper != 0 ? exchange_lanes<Stride>(b, kIndices) : a;
    rows[i + Stride] = is_upper != 0 ? b : exchange_lanes<Stride>(a, kIndices);
  }
  if constexpr (2 * Stride < kWidth) transpose<V, 2 * Stride>(rows);
}

}  // namespace vapgn::VAPGN_BACKEND
