// The nearest point of a triangle mesh to each point of a cloud, and the gradient of its distance.
// Arrays are contiguous.
//
// The contract, the same on every device:
// - Ties go to the lowest face. Faces that share the nearest edge or vertex tie exactly.
// - A degenerate face counts as its segment or point. A row of three -1 in `faces` is padding.
// - Rows past a length get distance 0, face -1, and barycentric coordinates and gradient 0.
// - Distances to a mesh without faces are +inf, with face -1.
// - A NaN or inf in a used row or in a face's vertex makes its pair invalid: distances, barycentric
//   coordinates and gradients are NaN, and faces are 0.
// - A length or vertex index out of range throws on the CPU, and makes its pair invalid on CUDA.
// - Results do not depend on the run or on the number of threads.
#pragma once

#include "common/context.h"
#include "common/metric.h"

namespace vapgn {

constexpr int kMaxFaces = (1 << 28) - 1;

struct Meshes {
  const void* vertices;  // (batch, vertex_count, 3) T
  const int64_t* faces;  // (batch, face_count, 3), or (face_count, 3) if they are shared
  int64_t batch;
  int vertex_count, face_count;
  bool shares_faces;
  bool is_float64;  // whether T is double, or float
};

// An index is the tree of every mesh, and then the prepared faces of every mesh in its tree's
// order. It is a copy, in the back end's own layout.
struct BuildMeshIndex {
  Meshes meshes;
  void* index;  // batch * (tree_bytes() + count_face_bytes()), aligned to 64 bytes
};

constexpr int kFaceWords = 32;

constexpr int64_t count_face_bytes(int face_count, bool is_float64) {
  return (int64_t(face_count) + 31) / 32 * 32 * kFaceWords * (is_float64 ? 8 : 4);
}

// A saved feature is all that backward needs from forward. It is the face, shifted left by
// kCornerBits, and a bit for each corner whose weight is not 0; or one of two negative values.
constexpr int kCornerBits = 3;
constexpr int32_t kNoFeature = -1, kInvalidFeature = -2;

struct PointMeshPairs {
  Meshes meshes;
  const void* points;  // (batch, point_count, 3) T
  int point_count;     // below 2^30
  Metric metric;       // kSquared or kEuclidean
};

struct PointMeshForward {
  PointMeshPairs pairs;
  const int64_t* lengths;   // (batch), or null for full clouds
  const void* index;        // the output of BuildMeshIndex, or null
  void* distance;           // (batch, point_count) T
  int64_t* face;            // (batch, point_count)
  void* barycentric;        // (batch, point_count, 3) T
  int32_t* saved_features;  // (batch, point_count)
};

struct PointMeshBackward {
  PointMeshPairs pairs;
  const int32_t* saved_features;
  const void* grad_output;  // shaped as the distances
  void* points_gradient;    // like the points, or null if it is not needed
  void* vertices_gradient;  // like the vertices, or null
};

}  // namespace vapgn
