// A chunk of an array of any dtype, as whole vectors of the compute type T. It fits in the L1
// cache, so a conversion adds no memory traffic, and a kernel needs no version for each dtype.
#pragma once

#include <utility>

#include "common/convert.h"
#include "common/cpu/simd.h"

namespace vapgn::VAPGN_BACKEND {

constexpr int kChunkSize = 512;

// Loads one byte into each lane: 0 if it is 0, else 1. GCC compiles this initializer list to one
// zero-extending load, which it does not for a loop or for __builtin_convertvector.
template <class V, size_t... Lanes>
VAPGN_INLINE V load_occupancy(const uint8_t* bytes, std::index_sequence<Lanes...>) {
  return Bits<V>{bytes[Lanes]...} == 0 ? V{} : splat<V>(1);
}

template <class T>
class ChunkBuffer {
 public:
  // Returns elements [begin, begin + count), followed by `padding` to the end of the last vector.
  VAPGN_INLINE const T* read(Array array, int64_t begin, int count, T padding) {
    if (can_access_in_place(array, kDTypeOf<T>, count)) return static_cast<T*>(array.data) + begin;
    visit_elements(array, [&](const auto* __restrict source) {
      for (int i = 0; i < count; i++) values_[i] = T(source[begin + i]);
    });
    for (int i = count; i % kLanes<T> != 0; i++) values_[i] = padding;
    return values_;
  }

  // As read, but calls visitor(load_vector), where load_vector(i) is the vector at begin + i. Bytes
  // are converted as they are loaded, at the cost of a second instantiation of `visitor`.
  template <class Visitor>
  VAPGN_INLINE void visit(Array array, int64_t begin, int count, T padding, Visitor visitor) {
    if (can_access_in_place(array, DType::kByte, count)) {
      return visitor([bytes = static_cast<const uint8_t*>(array.data) + begin](int i) {
        return load_occupancy<Vector<T>>(bytes + i, std::make_index_sequence<kLanes<T>>());
      });
    }
    visitor([values = read(array, begin, count, padding)](int i) { return load(values + i); });
  }

  // Stores get_vector(i) at each vector offset i < count of the buffer, and returns the buffer.
  template <class GetVector>
  VAPGN_INLINE const T* fill(int count, GetVector get_vector) {
    store_vectors(values_, count, get_vector);
    return values_;
  }

  // Sets elements [begin, begin + count), where get_vector(i) is the vector at begin + i.
  template <class GetVector>
  VAPGN_INLINE void write(Array array, int64_t begin, int count, GetVector get_vector) {
    const bool is_in_place = can_access_in_place(array, kDTypeOf<T>, count);
    store_vectors(is_in_place ? static_cast<T*>(array.data) + begin : values_, count, get_vector);
    if (is_in_place) return;
    visit_floating(array, [&](auto* __restrict destination) {
      using Stored = std::remove_reference_t<decltype(*destination)>;
      for (int i = 0; i < count; i++) destination[begin + i] = Stored(values_[i]);
    });
  }

 private:
  static bool can_access_in_place(Array array, DType dtype, int count) {
    return array.dtype == dtype && count % kLanes<T> == 0;
  }

  template <class GetVector>
  static VAPGN_INLINE void store_vectors(T* destination, int count, GetVector get_vector) {
#pragma GCC unroll 4
    for (int i = 0; i < count; i += kLanes<T>) store(destination + i, get_vector(i));
  }

  alignas(64) T values_[kChunkSize];
};

}  // namespace vapgn::VAPGN_BACKEND
