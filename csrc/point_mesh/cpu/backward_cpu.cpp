// The gradient on the CPU. All threads compute the queries' gradients, a vector at a time. Then one
// sums each vertex's terms in the order of the queries, in float64, so the bits do not depend on
// the number of threads. Bound by the latency of the gathers.
#include <vector>

#include "common/cpu/batch.h"
#include "common/cpu/buffer.h"
#include "point_mesh/cpu/lanes_cpu.h"
#include "point_mesh/gradient.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

template <class T>
struct QueryTerm {
  Vec3<T> gradient, weights;
  int face;  // or -1
};

// Computes the terms of `count` queries from `first` on, counted over the whole batch.
template <class T>
void compute_terms(const PointMeshBackward& p, const Mesh<T>& mesh, int64_t first, int count,
                   QueryTerm<T>* terms) {
  Triangle<T> triangles[kLanes<T>] = {};
  for (int lane = 0; lane < count; lane++) {
    terms[lane].face = get_saved_face(p.pairs.meshes, mesh, p.saved_features[first + lane]);
    if (terms[lane].face >= 0) triangles[lane] = mesh.load_triangle(terms[lane].face);
  }
  const T* points = static_cast<const T*>(p.pairs.points) + 3 * first;
  const T* grad_output = static_cast<const T*>(p.grad_output) + first;
  const auto result = compute_query_gradient(
      p.pairs.metric,
      gather_points<T>([&](int lane) { return load_vec3(points + 3 * min(lane, count - 1)); }),
      gather_triangles(triangles),
      gather_lanes<T>([&](int lane) { return grad_output[min(lane, count - 1)]; }));
  for (int lane = 0; lane < count; lane++) {
    QueryTerm<T>& term = terms[lane];
    term.gradient = term.face >= 0 ? get_lane(result.gradient, lane)
                                   : get_faceless_gradient<T>(p.saved_features[first + lane]);
    term.weights = restore_corner_order(get_lane(result.weights, lane), result.key[lane]);
    if (!p.points_gradient) continue;
    store_vec3(static_cast<T*>(p.points_gradient) + 3 * (first + lane), term.gradient);
  }
}

template <class T>
void sum_vertex_terms(const PointMeshBackward& p, int64_t b, const QueryTerm<T>* terms) {
  const Meshes& meshes = p.pairs.meshes;
  const Mesh<T> mesh(meshes, b);
  std::vector<Vec3<double>> sums(meshes.vertex_count);
  InterruptPoller poller;
  for (int i = 0; i < p.pairs.point_count; i++) {
    const auto& [gradient, weights, face] = terms[i];
    const T corner_weights[3] = {weights.x, weights.y, weights.z};
    for (int corner = 0; corner < 3 && face >= 0; corner++) {
      if (corner_weights[corner] == 0) continue;
      Vec3<double>& sum = sums[mesh.get_vertex_index(face, corner)];
      sum = sum - Vec3<double>{gradient.x, gradient.y, gradient.z} * corner_weights[corner];
    }
    poller.add_work(32);
  }
  for (int row = 0; is_invalid_pair(p, b) && row < meshes.face_count; row++) {
    for (int corner = 0; corner < 3; corner++) {
      const int64_t vertex = mesh.get_vertex_index(row, corner);
      if (mesh.is_vertex(vertex)) sums[vertex] = {kNaN<double>, kNaN<double>, kNaN<double>};
    }
  }
  T* out = static_cast<T*>(p.vertices_gradient) + b * meshes.vertex_count * 3;
  for (const auto& sum : sums) store_vec3(out, {T(sum.x), T(sum.y), T(sum.z)}), out += 3;
}

template <class T>
void compute_pair(const PointMeshBackward& p, int64_t b) {
  const int size = p.pairs.point_count;
  const Mesh<T> mesh(p.pairs.meshes, b);
  const Buffer<QueryTerm<T>> terms(size);
  parallel_ranges(size, 2048, [&](int begin, int end) {
    for (int i = begin; i < end; i += kLanes<T>) {
      compute_terms(p, mesh, b * size + i, min(kLanes<T>, end - i), &terms[i]);
    }
  });
  if (p.vertices_gradient) sum_vertex_terms(p, b, terms.data());
}

}  // namespace

size_t point_mesh_backward(const PointMeshBackward& p, const Context&) {
  for_each_batch_item(p.pairs.meshes.batch, p.pairs.point_count, [&](int64_t b) {
    p.pairs.meshes.is_float64 ? compute_pair<double>(p, b) : compute_pair<float>(p, b);
  });
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
