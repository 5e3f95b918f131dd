// One mesh's index on the CPU. The point builder sorts the faces' centres, the faces are prepared
// in that order a vector at a time, and the tree is refitted to their boxes. Bound by the gathers
// of vertices and by writing the prepared faces.
#pragma once

#include "bvh/layout_cpu.h"
#include "common/cpu/checks.h"
#include "point_mesh/cpu/lanes_cpu.h"
#include "point_mesh/mesh.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
class MeshIndex {
  using V = Vector<T>;
  using Node = typename Bvh<T>::Node;
  static constexpr int kLeafSize = Bvh<T>::kLeafSize;

 public:
  static int64_t count_bytes(int face_count) {
    return Bvh<T>::count_bytes(face_count) + count_face_bytes(face_count, sizeof(T) == 8);
  }

  // A view of mesh b in the index of `batch` meshes.
  MeshIndex(const void* index, int64_t batch, int64_t b, int face_count)
      : header(locate_tree(index, b, face_count)),
        tree(header, face_count),
        faces(locate_tree(index, batch, face_count), b, face_count) {}

  void build(const Meshes& meshes, int64_t b) const {
    const Mesh<T> mesh(meshes, b);
    const Buffer<T> positions(int64_t(faces.count) * 3);
    parallel_ranges(faces.count, 1 << 13, [&](int begin, int end) {
      for (int row = begin; row < end; row++) {
        store_vec3(&positions[int64_t(row) * 3], mesh.get_sort_position(row));
      }
    });
    const Cloud<T> cloud{positions.data(), faces.count, 3};
    *header = {faces.count, !is_all_finite(cloud)};
    if (header->is_invalid) return check_vertex_indices(meshes, b);
    tree.build(cloud, [&](int leaf) { return prepare_leaf(mesh, leaf); });
  }

  BvhHeader* const header;
  const Bvh<T> tree;
  const FaceArray<T, kLanes<T>> faces;

 private:
  static BvhHeader* locate_tree(const void* index, int64_t b, int face_count) {
    char* memory = static_cast<char*>(const_cast<void*>(index));
    return reinterpret_cast<BvhHeader*>(memory + b * Bvh<T>::count_bytes(face_count));
  }

  static void check_vertex_indices(const Meshes& meshes, int64_t b) {
    using std::to_string;
    const Mesh<T> mesh(meshes, b);
    for (int row = 0; row < meshes.face_count; row++) {
      if (mesh.is_padding(row) || mesh.has_vertices(row)) continue;
      const auto format_index = [&](int k) { return to_string(mesh.get_vertex_index(row, k)); };
      throw std::invalid_argument(
          "faces[" + (meshes.shares_faces ? "" : to_string(b) + ", ") + to_string(row) + "] is (" +
          format_index(0) + ", " + format_index(1) + ", " + format_index(2) + ") but there are " +
          to_string(meshes.vertex_count) + " vertices; indices start at 0, and padding is all -1");
    }
  }

  // Stores a leaf's prepared faces, and returns the bounds of each lane's.
  Node prepare_leaf(const Mesh<T>& mesh, int leaf) const {
    Triangle<T> triangles[kLeafSize];
    Bits<T> rows[kLeafSize];
    for (int j = 0; j < kLeafSize; j++) {
      const int row = tree.get_leaf(leaf).id[j];
      triangles[j] = mesh.load_triangle(row);
      rows[j] = mesh.is_padding(row) ? -1 : row;
    }
    Node bounds;
    for (int j = 0; j < kLeafSize; j += kLanes<T>) {
      const auto& face = *new (faces.get_words(leaf * kLeafSize + j))
                             PreparedFace<V>(gather_triangles(triangles + j), load(rows + j));
      const Bits<V> keys = bit_cast<Bits<V>>(face(kFaceKey));
      bounds.min_row = j == 0 ? keys : min(bounds.min_row, keys);
      for (int k = 0; k < 3; k++) {
        bounds.low[k] = j == 0 ? face(kBoxLow + k) : min(bounds.low[k], face(kBoxLow + k));
        bounds.high[k] = j == 0 ? face(kBoxHigh + k) : max(bounds.high[k], face(kBoxHigh + k));
      }
    }
    return bounds;
  }
};

}  // namespace vapgn::VAPGN_BACKEND
