// Views of one mesh of a batch on both devices: as the caller gave it, and as an index stores it.
#pragma once

#include "point_mesh/triangle.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
class Mesh {
 public:
  VAPGN_INLINE Mesh(const Meshes& meshes, int64_t b)
      : vertices_(static_cast<const T*>(meshes.vertices) + b * meshes.vertex_count * 3),
        faces_(meshes.faces + (meshes.shares_faces ? 0 : b * meshes.face_count * 3)),
        vertex_count_(meshes.vertex_count) {}

  VAPGN_INLINE int64_t get_vertex_index(int row, int corner) const {
    return faces_[int64_t(row) * 3 + corner];
  }

  VAPGN_INLINE bool is_padding(int row) const {
    return (get_vertex_index(row, 0) & get_vertex_index(row, 1) & get_vertex_index(row, 2)) == -1;
  }

  VAPGN_INLINE bool is_vertex(int64_t index) const { return uint64_t(index) < vertex_count_; }

  VAPGN_INLINE bool has_vertices(int row) const {
    return is_vertex(get_vertex_index(row, 0)) && is_vertex(get_vertex_index(row, 1)) &&
           is_vertex(get_vertex_index(row, 2));
  }

  // All zeros for a row that does not have three vertices.
  VAPGN_INLINE Triangle<T> load_triangle(int row) const {
    if (!has_vertices(row)) return {};
    return {load_vec3(vertices_ + 3 * get_vertex_index(row, 0)),
            load_vec3(vertices_ + 3 * get_vertex_index(row, 1)),
            load_vec3(vertices_ + 3 * get_vertex_index(row, 2))};
  }

  // The position by which the tree sorts a face: the centre of its box, or NaN if it is invalid.
  // Padding takes the first face's, and so does not enlarge the sorted region.
  VAPGN_INLINE Vec3<T> get_sort_position(int row) const {
    const bool is_padding_row = is_padding(row);
    const Triangle<T> t = load_triangle(is_padding_row ? 0 : row);
    const T zero_if_finite = dot(t.a, {}) + dot(t.b, {}) + dot(t.c, {});
    if (zero_if_finite != 0 || !(is_padding_row || has_vertices(row))) return {kNaN<T>, 0, 0};
    return subtract_scaled(t.get_low() * T(0.5), T(-0.5), t.get_high());
  }

 private:
  const T* vertices_;
  const int64_t* faces_;
  uint64_t vertex_count_;
};

// A mesh's prepared faces in its tree's order, where a face's position is called its slot. Each
// word of kWidth consecutive faces is contiguous, for a vector or a warp to access at once.
template <class T, int kWidth>
class FaceArray {
 public:
  struct Face {
    const T* words;

    VAPGN_INLINE T operator()(int word) const { return words[word * kWidth]; }
    VAPGN_INLINE unsigned get_key() const { return bit_cast<Bits<T>>((*this)(kFaceKey)); }
  };

  // `memory` has the faces of the whole batch.
  VAPGN_INLINE FaceArray(const void* memory, int64_t b, int count)
      : count(count),
        words_(static_cast<T*>(const_cast<void*>(memory)) +
               b * (count_face_bytes(count, sizeof(T) == 8) / sizeof(T))) {}

  VAPGN_INLINE T* get_words(unsigned slot) const {
    return words_ + int64_t(slot / kWidth) * kWidth * kFaceWords + slot % kWidth;
  }

  VAPGN_INLINE Face operator[](unsigned slot) const { return {get_words(slot)}; }

  int count;

 private:
  T* words_;
};

}  // namespace vapgn::VAPGN_BACKEND
