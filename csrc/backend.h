// A back end is one build of every kernel: for one SIMD level, or for CUDA.
#pragma once

#include "ball_query/ball_query.h"
#include "bvh/bvh.h"
#include "chamfer/chamfer.h"
#include "emd/emd.h"
#include "farthest_points/farthest_points.h"
#include "knn/knn.h"
#include "point_mesh/point_mesh.h"
#include "voxel_bce/voxel_bce.h"
#include "voxel_iou/voxel_iou.h"

namespace vapgn {

using TreeBytes = int64_t(int size, bool is_float64);

// The functions that every back end defines in its own namespace, as X(type, name).
#define VAPGN_FOR_EACH_KERNEL(X)                   \
  X(TreeBytes, tree_bytes)                         \
  X(Entry<BuildTrees>, build_trees)                \
  X(Entry<KnnForward>, knn_forward)                \
  X(Entry<KnnBackward>, knn_backward)              \
  X(Entry<BallQuery>, query_ball)                  \
  X(Entry<FarthestPoints>, sample_farthest_points) \
  X(Entry<ChamferForward>, chamfer_forward)        \
  X(Entry<PairwiseChamfer>, pairwise_chamfer)      \
  X(Entry<BuildMeshIndex>, build_mesh_index)       \
  X(Entry<PointMeshForward>, point_mesh_forward)   \
  X(Entry<PointMeshBackward>, point_mesh_backward) \
  X(Entry<MatchPoints>, match_points)              \
  X(Entry<AuctionRounds>, run_auction_rounds)      \
  X(Entry<VoxelBce>, voxel_bce_forward)            \
  X(Entry<VoxelBce>, voxel_bce_backward)           \
  X(Entry<VoxelIou>, voxel_iou)

struct Backend {
#define VAPGN_DECLARE_POINTER(Type, name) Type* name;
  VAPGN_FOR_EACH_KERNEL(VAPGN_DECLARE_POINTER)
#undef VAPGN_DECLARE_POINTER
};

// clang-format off
namespace baseline { extern const Backend backend; }
namespace avx2 { extern const Backend backend; }
namespace avx512 { extern const Backend backend; }
namespace cuda { extern const Backend backend; }
// clang-format on

}  // namespace vapgn
