// A cell's index along a Hilbert curve in three dimensions, by Skilling's method (Programming the
// Hilbert curve, 2004). Points that are near along the curve are near in space, and unlike Morton
// order it never jumps, so runs of points have tighter boxes.
#pragma once

#include "common/scalar.h"

namespace vapgn::VAPGN_BACKEND {

// The bits of each coordinate that a key can hold.
template <class Key>
constexpr int kCurveLevels = 8 * sizeof(Key) / 3;

// Inserts two zero bits between each bit and the next.
template <class Key>
VAPGN_INLINE Key spread_bits(Key v) {
  if constexpr (sizeof(Key) == 8) v = (v | v << 32) & 0x001f00000000ffff;
  v = (v | v << 16) & Key(0x001f0000ff0000ff);
  v = (v | v << 8) & Key(0x100f00f00f00f00f);
  v = (v | v << 4) & Key(0x10c30c30c30c30c3);
  return (v | v << 2) & Key(0x1249249249249249);
}

// It has no branches, so a loop of these is vectorised.
template <class Key>
VAPGN_INLINE Key compute_hilbert_key(unsigned x, unsigned y, unsigned z) {
  // From the top down, reflect and exchange the lower bits into the orientation of their octant.
  VAPGN_UNROLL
  for (int level = kCurveLevels<Key> - 1; level > 0; level--) {
    const unsigned bit = 1u << level, lower = bit - 1;
    const auto orient_axis = [&](unsigned& other) {
      const unsigned reflect = other & bit ? lower : 0;
      const unsigned exchange = (x ^ other) & (lower ^ reflect);
      x ^= reflect | exchange;
      other ^= exchange;
    };
    x ^= x & bit ? lower : 0;
    orient_axis(y);
    orient_axis(z);
  }
  Key key = spread_bits<Key>(x) << 2 | spread_bits<Key>(y) << 1 | spread_bits<Key>(z);
  VAPGN_UNROLL
  for (int step = 0; step < (sizeof(Key) == 8 ? 6 : 5); step++) key ^= key >> (1 << step);
  return key;  // decoded from a Gray code
}

}  // namespace vapgn::VAPGN_BACKEND
