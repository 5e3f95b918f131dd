// The gradient in CUDA. A thread computes one query's gradient, and scatters its terms to the
// corners of its face. They are added in fixed point, which gives the same bits in any order, with
// a scale for each vertex from its largest term. That takes four kernels: clear, find the scales,
// add, and write. Bound by atomics.
#include "common/cuda/collectives.cuh"
#include "common/cuda/fixed_point.cuh"
#include "common/cuda/scratch.cuh"
#include "point_mesh/gradient.h"

namespace vapgn::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
struct VertexSum {
  Limb limbs[3][FixedPoint<T>::kLimbs];
  unsigned magnitude;
};

template <class T>
struct VertexTerm {
  Vec3<T> value;
  std::make_signed_t<Bits<T>> vertex;  // or -1; as wide as T, so that the struct has no padding
};

template <class T>
struct Accumulators {
  VertexSum<T>* sums;    // (batch, vertex_count), or null if that gradient is not needed
  VertexTerm<T>* terms;  // (batch, 3, point_count)
};

// A thread's position in a grid with `blocks_per_pair` blocks for each pair.
struct ThreadTask {
  int64_t b;
  int i;

  VAPGN_DEVICE explicit ThreadTask(unsigned blocks_per_pair)
      : b(blockIdx.x / blocks_per_pair), i(blockIdx.x % blocks_per_pair * kThreads + threadIdx.x) {}
};

// A vertex has up to three terms from each query.
template <class T>
VAPGN_DEVICE FixedPoint<T> get_format(const PointMeshBackward& p, unsigned magnitude) {
  return {magnitude, int(min<int64_t>(int64_t(3) * p.pairs.point_count, INT32_MAX))};
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    clear_sums(const __grid_constant__ PointMeshBackward p, Accumulators<T> accumulators,
               unsigned blocks_per_pair) {
  const auto [b, i] = ThreadTask(blocks_per_pair);
  const int vertex_count = p.pairs.meshes.vertex_count;
  if (i < vertex_count) accumulators.sums[b * vertex_count + i] = {};
}

// Gives every vertex of an invalid pair's faces the magnitude of NaN.
template <class T>
VAPGN_DEVICE void mark_invalid_vertices(const Meshes& meshes, const Mesh<T>& mesh, int first_row,
                                        int row_step, VertexSum<T>* sums) {
  for (int row = first_row; row < meshes.face_count; row += row_step) {
    for (int corner = 0; corner < 3; corner++) {
      const int64_t vertex = mesh.get_vertex_index(row, corner);
      if (mesh.is_vertex(vertex)) atomicMax(&sums[vertex].magnitude, ~0u);
    }
  }
}

// Writes the points' gradient and the vertices' terms, and finds each vertex's largest term.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    compute_terms(const __grid_constant__ PointMeshBackward p, Accumulators<T> accumulators,
                  unsigned blocks_per_pair) {
  const auto [b, i] = ThreadTask(blocks_per_pair);
  const Meshes& meshes = p.pairs.meshes;
  const Mesh<T> mesh(meshes, b);
  const int size = p.pairs.point_count;
  const int64_t query = b * size + i;
  const int32_t feature = i < size ? p.saved_features[query] : kNoFeature;
  const int face = get_saved_face(meshes, mesh, feature);
  Vec3<T> gradient = get_faceless_gradient<T>(feature), weights{};
  if (face >= 0) {
    const QueryGradient<T> result = compute_query_gradient(
        p.pairs.metric, load_vec3(static_cast<const T*>(p.pairs.points) + 3 * query),
        mesh.load_triangle(face), static_cast<const T*>(p.grad_output)[query]);
    gradient = result.gradient, weights = restore_corner_order(result.weights, result.key);
  }
  if (i < size && p.points_gradient) {
    store_vec3(static_cast<T*>(p.points_gradient) + 3 * query, gradient);
  }
  if (!accumulators.sums) return;

  VertexSum<T>* sums = accumulators.sums + b * meshes.vertex_count;
  if (is_invalid_pair(p, b))
    mark_invalid_vertices(meshes, mesh, i, blocks_per_pair * kThreads, sums);
  VAPGN_UNROLL
  for (int corner = 0; corner < 3; corner++) {
    const T weight = corner == 0 ? weights.x : corner == 1 ? weights.y : weights.z;
    const int vertex = weight != 0 ? mesh.get_vertex_index(face, corner) : -1;
    const Vec3<T> value = gradient * -weight;
    if (i < size) accumulators.terms[(b * 3 + corner) * size + i] = {value, vertex};
    // Lanes with the same vertex combine first, because distant queries share a few vertices.
    const MatchGroup group(vertex >= 0 ? vertex : -1 - get_lane_index());
    const unsigned magnitude = group.reduce(
        max(max(get_magnitude(value.x), get_magnitude(value.y)), get_magnitude(value.z)), Max());
    if (vertex >= 0 && group.is_first) atomicMax(&sums[vertex].magnitude, magnitude);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    add_terms(const __grid_constant__ PointMeshBackward p, Accumulators<T> accumulators,
              unsigned blocks_per_corner) {
  const auto [pair_and_corner, i] = ThreadTask(blocks_per_corner);
  const int size = p.pairs.point_count;
  VertexTerm<T> term{{}, -1};
  if (i < size) term = accumulators.terms[pair_and_corner * size + i];
  const bool has_vertex = term.vertex >= 0;
  VertexSum<T>* sum = accumulators.sums + pair_and_corner / 3 * p.pairs.meshes.vertex_count +
                      (has_vertex ? term.vertex : 0);
  const MatchGroup group(has_vertex ? term.vertex : -1 - get_lane_index());
  const FixedPoint<T> format = get_format<T>(p, has_vertex ? sum->magnitude : ~0u);
  const T values[3] = {term.value.x, term.value.y, term.value.z};
  VAPGN_UNROLL
  for (int k = 0; k < 3; k++) {
    for (int limb = 0; limb < FixedPoint<T>::kLimbs; limb++) {
      const Limb total = group.reduce(format.encode(values[k], limb), Add());
      if (has_vertex && group.is_first) atomicAdd(&sum->limbs[k][limb], total);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    write_sums(const __grid_constant__ PointMeshBackward p, Accumulators<T> accumulators,
               unsigned blocks_per_pair) {
  const auto [b, i] = ThreadTask(blocks_per_pair);
  if (i >= p.pairs.meshes.vertex_count) return;
  const int64_t vertex = b * p.pairs.meshes.vertex_count + i;
  const VertexSum<T>& sum = accumulators.sums[vertex];
  const FixedPoint<T> format = get_format<T>(p, sum.magnitude);
  store_vec3(static_cast<T*>(p.vertices_gradient) + 3 * vertex,
             make_vec3([&](int k) { return format.decode(sum.limbs[k]); }));
}

template <class T>
size_t run_backward(const PointMeshBackward& p, const Context& context) {
  const int64_t batch = p.pairs.meshes.batch;
  const int point_count = p.pairs.point_count;
  const int vertex_count = p.vertices_gradient ? p.pairs.meshes.vertex_count : 0;
  Scratch scratch(context);
  Accumulators<T> accumulators{};
  if (vertex_count > 0) {
    accumulators = {scratch.allocate<VertexSum<T>>(batch * vertex_count),
                    scratch.allocate<VertexTerm<T>>(batch * 3 * point_count)};
  }
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;

  open_device(context);
  const auto launch_rows = [&](auto kernel, int64_t group_count, int row_count) {
    const unsigned blocks = ceil_div(row_count, kThreads);
    launch(kernel, {group_count * blocks, kThreads}, context, p, accumulators, blocks);
  };
  launch_rows(clear_sums<T>, batch, vertex_count);
  launch_rows(compute_terms<T>, batch, point_count);
  launch_rows(add_terms<T>, 3 * batch, vertex_count > 0 ? point_count : 0);
  launch_rows(write_sums<T>, batch, vertex_count);
  return 0;
}

}  // namespace

size_t point_mesh_backward(const PointMeshBackward& p, const Context& context) {
  return (p.pairs.meshes.is_float64 ? run_backward<double> : run_backward<float>)(p, context);
}

}  // namespace vapgn::cuda
