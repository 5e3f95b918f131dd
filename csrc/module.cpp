// The Python binding: each function fills one kernel's parameter struct with the addresses and
// sizes of its tensors. It uses no torch header, so one build serves every version of torch.
// vapgn_ops validates and allocates before it calls, and vapgn_ops/_C.pyi has the Python types.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstddef>
#include <vector>

#include "binding/enums.h"
#include "binding/launcher.h"
#include "binding/signals.h"

VAPGN_ENUM_ARGUMENT(vapgn::Metric);
VAPGN_ENUM_ARGUMENT(vapgn::Reduction);
VAPGN_ENUM_ARGUMENT(vapgn::Algorithm);

namespace vapgn {
namespace {

using namespace py::literals;

// x is (batch, size, dim) or (size, dim), and y has the same rank.
Clouds pack_clouds(const Input& x, const Input& y, Metric metric, int sides, int k) {
  return {{x.data(), y.data()},
          x.size(-3),
          {int(x.size(-2)), int(y.size(-2))},
          int(x.size(-1)),
          x.dtype() == DType::kFloat64,
          metric,
          sides,
          k};
}

KnnSearch pack_search(Clouds clouds, const Input& x_lengths, const Input& y_lengths,
                      const void* y_bvh, const Output& saved_indices, Algorithm algorithm) {
  return {clouds,
          {x_lengths.data<int64_t>(), y_lengths.data<int64_t>()},
          y_bvh,
          saved_indices.data<int32_t>(),
          algorithm};
}

void bind_bvh(py::class_<Launcher>& launcher) {
  launcher.def(
      "get_bvh_bytes",
      [](const Launcher& self, int size, bool is_float64) {
        return self.backend.tree_bytes(size, is_float64);
      },
      "size"_a, "is_float64"_a);
  launcher.def(
      "build_bvh",
      [](const Launcher& self, Input points, Input lengths, Output bvh) {
        self.run(&Backend::build_trees,
                 {points.data(), lengths.data<int64_t>(), bvh.data(), points.size(-3),
                  int(points.size(-2)), int(points.size(-1)), points.dtype() == DType::kFloat64});
      },
      "points"_a, "lengths"_a, "bvh"_a);
}

void bind_knn(py::class_<Launcher>& launcher) {
  launcher.def(
      "knn",
      [](const Launcher& self, Input x, Input y, Input x_lengths, Input y_lengths, Input y_bvh,
         Output dist, Output index, Output saved_indices, Metric metric, int k, double max_distance,
         Algorithm algorithm) {
        KnnSearch search = pack_search(pack_clouds(x, y, metric, 1, k), x_lengths, y_lengths,
                                       y_bvh.data(), saved_indices, algorithm);
        search.max_distance = max_distance;
        self.run(&Backend::knn_forward, {search, {dist.data()}, {index.data<int64_t>()}});
      },
      "x"_a, "y"_a, "x_lengths"_a, "y_lengths"_a, "y_bvh"_a, "dist"_a, "index"_a, "saved_indices"_a,
      "metric"_a, "k"_a, "max_distance"_a, "algorithm"_a);
  launcher.def(
      "knn_backward",
      [](const Launcher& self, Input x, Input y, Input saved_indices, Input x_grad_output,
         Input y_grad_output, Output x_grad, Output y_grad, Metric metric, int sides, int k,
         Reduction point_reduction, Reduction batch_reduction) {
        self.run(&Backend::knn_backward, {pack_clouds(x, y, metric, sides, k),
                                          saved_indices.data<int32_t>(),
                                          {x_grad_output.data(), y_grad_output.data()},
                                          {x_grad.data(), y_grad.data()},
                                          {point_reduction, batch_reduction}});
      },
      "x"_a, "y"_a, "saved_indices"_a, "x_grad_output"_a, "y_grad_output"_a, "x_grad"_a, "y_grad"_a,
      "metric"_a, "sides"_a, "k"_a, "point_reduction"_a, "batch_reduction"_a);
}

void bind_ball_query(py::class_<Launcher>& launcher) {
  launcher.def(
      "query_ball",
      [](const Launcher& self, Input x, Input y, Input x_lengths, Input y_lengths, Output dist,
         Output index, Output saved_indices, double radius, int k, Algorithm algorithm) {
        const KnnSearch search = pack_search(pack_clouds(x, y, Metric::kSquared, 1, k), x_lengths,
                                             y_lengths, nullptr, saved_indices, algorithm);
        self.run(&Backend::query_ball, {search, dist.data(), index.data<int64_t>(), radius});
      },
      "x"_a, "y"_a, "x_lengths"_a, "y_lengths"_a, "dist"_a, "index"_a, "saved_indices"_a,
      "radius"_a, "k"_a, "algorithm"_a);
}

void bind_farthest_points(py::class_<Launcher>& launcher) {
  launcher.def(
      "sample_farthest_points",
      [](const Launcher& self, Input x, Input lengths, Input starts, Output samples, int64_t start,
         Algorithm algorithm) {
        self.run(&Backend::sample_farthest_points,
                 {x.data(), lengths.data<int64_t>(), starts.data<int64_t>(),
                  samples.data<int64_t>(), x.size(-3), start, int(x.size(-2)),
                  int(samples.size(-1)), int(x.size(-1)), x.dtype() == DType::kFloat64, algorithm});
      },
      "x"_a, "lengths"_a, "starts"_a, "samples"_a, "start"_a, "algorithm"_a);
}

void bind_chamfer(py::class_<Launcher>& launcher) {
  launcher.def(
      "chamfer",
      [](const Launcher& self, Input x, Input y, Input x_lengths, Input y_lengths, Output x_dist,
         Output y_dist, Output x_index, Output y_index, Output saved_indices, Metric metric,
         Algorithm algorithm) {
        const KnnSearch search = pack_search(pack_clouds(x, y, metric, 2, 1), x_lengths, y_lengths,
                                             nullptr, saved_indices, algorithm);
        self.run(&Backend::knn_forward, {search,
                                         {x_dist.data(), y_dist.data()},
                                         {x_index.data<int64_t>(), y_index.data<int64_t>()}});
      },
      "x"_a, "y"_a, "x_lengths"_a, "y_lengths"_a, "x_dist"_a, "y_dist"_a, "x_index"_a, "y_index"_a,
      "saved_indices"_a, "metric"_a, "algorithm"_a);
  launcher.def(
      "chamfer_distance",
      [](const Launcher& self, Input x, Input y, Input x_lengths, Input y_lengths, Output loss,
         Output saved_indices, Metric metric, int sides, Reduction point_reduction,
         Reduction batch_reduction, double max_distance, Algorithm algorithm) {
        const KnnSearch search = pack_search(pack_clouds(x, y, metric, sides, 1), x_lengths,
                                             y_lengths, nullptr, saved_indices, algorithm);
        self.run(&Backend::chamfer_forward,
                 {search, loss.data(), {point_reduction, batch_reduction}, max_distance});
      },
      "x"_a, "y"_a, "x_lengths"_a, "y_lengths"_a, "loss"_a, "saved_indices"_a, "metric"_a,
      "sides"_a, "point_reduction"_a, "batch_reduction"_a, "max_distance"_a, "algorithm"_a);
  launcher.def(
      "pairwise_chamfer",
      [](const Launcher& self, Input x_bvh, Input y_bvh, Output partial_losses, int x_size,
         int y_size, bool is_float64, Metric metric) {
        self.run(&Backend::pairwise_chamfer, {{x_bvh.data(), y_bvh.data()},
                                              {partial_losses.size(0), partial_losses.size(1)},
                                              {x_size, y_size},
                                              is_float64,
                                              metric,
                                              int(partial_losses.size(2)),
                                              partial_losses.data<double>()});
      },
      "x_bvh"_a, "y_bvh"_a, "partial_losses"_a, "x_size"_a, "y_size"_a, "is_float64"_a, "metric"_a);
}

// vertices is (batch, count, 3) or (count, 3). faces has a batch axis unless they are shared.
Meshes pack_meshes(const Input& vertices, const Input& faces) {
  return {vertices.data(),
          faces.data<int64_t>(),
          vertices.size(-3),
          int(vertices.size(-2)),
          int(faces.size(-2)),
          faces.size(-3) == 1,
          vertices.dtype() == DType::kFloat64};
}

void bind_point_mesh(py::class_<Launcher>& launcher) {
  launcher.def(
      "get_mesh_index_bytes",
      [](const Launcher& self, int face_count, bool is_float64) {
        return self.backend.tree_bytes(face_count, is_float64) +
               count_face_bytes(face_count, is_float64);
      },
      "face_count"_a, "is_float64"_a);
  launcher.def(
      "build_mesh_index",
      [](const Launcher& self, Input vertices, Input faces, Output index) {
        self.run(&Backend::build_mesh_index, {pack_meshes(vertices, faces), index.data()});
      },
      "vertices"_a, "faces"_a, "index"_a);
  launcher.def(
      "point_mesh_distance",
      [](const Launcher& self, Input points, Input vertices, Input faces, Input lengths,
         Input index, Output dist, Output face, Output barycentric, Output saved_features,
         Metric metric) {
        self.run(&Backend::point_mesh_forward,
                 {{pack_meshes(vertices, faces), points.data(), int(points.size(-2)), metric},
                  lengths.data<int64_t>(),
                  index.data(),
                  dist.data(),
                  face.data<int64_t>(),
                  barycentric.data(),
                  saved_features.data<int32_t>()});
      },
      "points"_a, "vertices"_a, "faces"_a, "lengths"_a, "index"_a, "dist"_a, "face"_a,
      "barycentric"_a, "saved_features"_a, "metric"_a);
  launcher.def(
      "point_mesh_distance_backward",
      [](const Launcher& self, Input points, Input vertices, Input faces, Input saved_features,
         Input grad_output, Output points_grad, Output vertices_grad, Metric metric) {
        self.run(&Backend::point_mesh_backward,
                 {{pack_meshes(vertices, faces), points.data(), int(points.size(-2)), metric},
                  saved_features.data<int32_t>(),
                  grad_output.data(),
                  points_grad.data(),
                  vertices_grad.data()});
      },
      "points"_a, "vertices"_a, "faces"_a, "saved_features"_a, "grad_output"_a, "points_grad"_a,
      "vertices_grad"_a, "metric"_a);
}

void bind_emd(py::class_<Launcher>& launcher) {
  launcher.def(
      "match_points",
      [](const Launcher& self, Input x, Input y, Input lengths, Output dist, Output index,
         Output saved_indices, Metric metric, double tolerance, int64_t max_bids_per_point) {
        const KnnSearch search = pack_search(pack_clouds(x, y, metric, 1, 1), lengths, lengths,
                                             nullptr, saved_indices, Algorithm::kAutomatic);
        self.run(&Backend::match_points,
                 {search, dist.data(), index.data<int64_t>(), tolerance, max_bids_per_point});
      },
      "x"_a, "y"_a, "lengths"_a, "dist"_a, "index"_a, "saved_indices"_a, "metric"_a, "tolerance"_a,
      "max_bids_per_point"_a);
  launcher.def(
      "run_auction_rounds",
      [](const Launcher& self, Input x, Input y, Output index, double epsilon, int round_count) {
        self.run(&Backend::run_auction_rounds, {pack_clouds(x, y, Metric::kEuclidean, 1, 1),
                                                index.data<int64_t>(), epsilon, round_count});
      },
      "x"_a, "y"_a, "index"_a, "epsilon"_a, "round_count"_a);
}

void bind_voxel_bce(py::class_<Launcher>& launcher) {
  launcher.def(
      "voxel_bce",
      [](const Launcher& self, Input logits, Input target, Input pos_weight, Output loss,
         double pos_scale, Reduction reduction) {
        self.run(&Backend::voxel_bce_forward,
                 {logits.array(), target.array(), pos_weight.data(), nullptr, loss.array(),
                  logits.numel(), pos_scale, reduction});
      },
      "logits"_a, "target"_a, "pos_weight"_a, "loss"_a, "pos_scale"_a, "reduction"_a);
  launcher.def(
      "voxel_bce_backward",
      [](const Launcher& self, Input logits, Input target, Input pos_weight, Input grad_output,
         Output logits_grad, double pos_scale, Reduction reduction) {
        self.run(&Backend::voxel_bce_backward,
                 {logits.array(), target.array(), pos_weight.data(), grad_output.data(),
                  logits_grad.array(), logits.numel(), pos_scale, reduction});
      },
      "logits"_a, "target"_a, "pos_weight"_a, "grad_output"_a, "logits_grad"_a, "pos_scale"_a,
      "reduction"_a);
}

void bind_voxel_iou(py::class_<Launcher>& launcher) {
  launcher.def(
      "voxel_iou",
      [](const Launcher& self, Input prediction, Input target, Output iou,
         const std::vector<double>& thresholds, bool from_logits) {
        const int64_t batch = prediction.size(0), voxels = batch ? prediction.numel() / batch : 0;
        self.run(&Backend::voxel_iou,
                 {prediction.array(), target.array(), iou.data(), batch, voxels, thresholds.data(),
                  int(thresholds.size()), from_logits});
      },
      "prediction"_a, "target"_a, "iou"_a, "thresholds"_a, "from_logits"_a);
}

void bind_constants(py::module_& module) {
  bind_enum<Metric>(module, "Metric",
                    {{"squared", Metric::kSquared},
                     {"euclidean", Metric::kEuclidean},
                     {"manhattan", Metric::kManhattan}});
  bind_enum<Reduction>(module, "Reduction",
                       {{"none", Reduction::kNone},
                        {"mean", Reduction::kMean},
                        {"sum", Reduction::kSum},
                        {"max", Reduction::kMax}});
  bind_enum<Algorithm>(module, "Algorithm",
                       {{"auto", Algorithm::kAutomatic},
                        {"brute_force", Algorithm::kBruteForce},
                        {"bvh", Algorithm::kTree}});

  module.attr("HEADER_WORDS") = kHeaderWords;
  module.attr("HEADER_LENGTHS") = offsetof(PairHeader, length) / sizeof(int32_t);
  module.attr("HEADER_IS_INVALID") = offsetof(PairHeader, is_invalid) / sizeof(int32_t);
  module.attr("HEADER_MAX_POSITION") = offsetof(PairHeader, max_position) / sizeof(int32_t);
  module.attr("MAX_BVH_DIM") = kTreeDim;
  module.attr("MAX_FACES") = kMaxFaces;
  module.attr("CORNER_BITS") = kCornerBits;
  module.attr("INVALID_FEATURE") = kInvalidFeature;
  module.attr("MAX_THRESHOLDS") = kMaxThresholds;
}

// The SIMD levels that this processor can run, fastest first.
py::dict list_cpu_backends() {
  py::dict backends;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      backends["avx512"] = avx512::backend;
    }
    backends["avx2"] = avx2::backend;
  }
  backends["sse2"] = baseline::backend;
#else
  backends["neon"] = baseline::backend;
#endif
  return backends;
}

void bind_backends(py::module_& module) {
  py::class_<Backend>(module, "Backend")
      .def(py::init([](uintptr_t address) { return *reinterpret_cast<Backend*>(address); }),
           "address"_a, "The back end at an address in another library, such as the emulator's.");
  module.attr("cpu_backends") = list_cpu_backends();
#ifdef VAPGN_CUDA_BUILD
  module.attr("cuda_backend") = cuda::backend;
  module.attr("cuda_build") = VAPGN_CUDA_BUILD;
#else
  module.attr("cuda_backend") = py::none();
  module.attr("cuda_build") = py::none();
#endif
}

void bind_threads(py::module_& module) {
  module.def(
      "use_torch_thread_pool",
      [](uintptr_t parallel_for, uintptr_t get_num_threads) {
        use_torch_thread_pool(reinterpret_cast<void*>(parallel_for),
                              reinterpret_cast<void*>(get_num_threads));
      },
      "parallel_for"_a, "get_num_threads"_a);
  module.def(
      "use_openmp_thread_pool",
      [](uintptr_t parallel, uintptr_t get_num_threads) {
        use_openmp_thread_pool(reinterpret_cast<void*>(parallel),
                               reinterpret_cast<void*>(get_num_threads));
      },
      "parallel"_a, "get_num_threads"_a);
  module.def("get_thread_count", thread_count);
}

}  // namespace
}  // namespace vapgn

PYBIND11_MODULE(_C, module) {
  using namespace vapgn;
  install_interrupt_handler();
  bind_constants(module);
  bind_backends(module);
  bind_threads(module);

  py::class_<Launcher> launcher(module, "Launcher");
  launcher.def(py::init<Backend, int, uintptr_t, py::object>(), "backend"_a, "device"_a = 0,
               "stream"_a = 0, "allocate_scratch"_a = py::none());
  bind_bvh(launcher);
  bind_knn(launcher);
  bind_ball_query(launcher);
  bind_farthest_points(launcher);
  bind_chamfer(launcher);
  bind_point_mesh(launcher);
  bind_emd(launcher);
  bind_voxel_bce(launcher);
  bind_voxel_iou(launcher);
}
