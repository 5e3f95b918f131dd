// A block's tile of an array of any dtype, spread over its threads' registers in the compute type.
// The dtype is a uniform branch, so no kernel needs a version for each.
#pragma once

#include "common/convert.h"
#include "common/cuda/runtime.cuh"

namespace vapgn::cuda {

constexpr int kTileThreads = 256;
constexpr int kPack = 4;   // consecutive elements, moved by one instruction where they are aligned
constexpr int kItems = 8;  // in each thread
constexpr int kTileSize = kTileThreads * kItems;

template <class T>
struct Tile {
  T items[kItems];

  // Elements from `begin`, with `padding` instead of those from `end` on.
  VAPGN_DEVICE Tile(Array array, int64_t begin, int64_t end, T padding) {
    visit_elements(array, [&](auto* data) {
      using Stored = std::remove_reference_t<decltype(*data)>;
      const Stored* from = data + begin;
      if (is_packed(from, end - begin)) {
        VAPGN_UNROLL
        for (int i = 0; i < kItems; i += kPack) {
          const auto pack = *reinterpret_cast<const Pack<Stored>*>(from + get_offset(i));
          VAPGN_UNROLL
          for (int j = 0; j < kPack; j++) items[i + j] = T(pack.at[j]);
        }
      } else {
        const int count = min<int64_t>(end - begin, kTileSize);
        VAPGN_UNROLL
        for (int i = 0; i < kItems; i++)
          items[i] = get_offset(i) < count ? T(from[get_offset(i)]) : padding;
      }
    });
  }

  VAPGN_DEVICE void write(Array array, int64_t begin, int64_t end) const {
    visit_floating(array, [&](auto* data) {
      using Stored = std::remove_reference_t<decltype(*data)>;
      Stored* to = data + begin;
      if (is_packed(to, end - begin)) {
        VAPGN_UNROLL
        for (int i = 0; i < kItems; i += kPack) {
          Pack<Stored> pack;
          VAPGN_UNROLL
          for (int j = 0; j < kPack; j++) pack.at[j] = Stored(items[i + j]);
          *reinterpret_cast<Pack<Stored>*>(to + get_offset(i)) = pack;
        }
      } else {
        const int count = min<int64_t>(end - begin, kTileSize);
        VAPGN_UNROLL
        for (int i = 0; i < kItems; i++) {
          if (get_offset(i) < count) to[get_offset(i)] = Stored(items[i]);
        }
      }
    });
  }

 private:
  template <class Stored>
  struct alignas(sizeof(Stored) < 4 ? kPack * sizeof(Stored) : 16) Pack {
    Stored at[kPack];
  };

  VAPGN_DEVICE static int get_offset(int item) {
    return (item / kPack * kTileThreads + threadIdx.x) * kPack + item % kPack;
  }

  template <class Stored>
  VAPGN_DEVICE static bool is_packed(const Stored* first, int64_t count) {
    return count >= kTileSize && reinterpret_cast<uintptr_t>(first) % alignof(Pack<Stored>) == 0;
  }
};

}  // namespace vapgn::cuda
