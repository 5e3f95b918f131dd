// The nearest face in CUDA. A warp traverses the mesh's tree for a packet of sorted queries. In a
// leaf the roles change: each lane holds one face in registers, and the queries that need the leaf
// are broadcast in turn, so no lane idles. A query is tested against the faces' boxes first, at a
// fifth of the cost. Bound by instruction issue.
//
// A leaf's cost is proportional to the queries that need it. So a narrow packet costs little more
// per query than a wide one, and is used unless there are enough warps to hide the slowest.
#include "bvh/traversal.cuh"
#include "point_mesh/cuda/index.cuh"
#include "point_mesh/output.h"

namespace vapgn::cuda {
namespace {

template <class T>
constexpr int kResidentBlocks = sizeof(T) == 4 ? 5 : 2;  // per multiprocessor, without spills
constexpr int kMinWaves = 4;

// The nearest face to the query in each active lane. bvh/traversal.cuh has the interface.
template <class T>
struct FaceCollector {
  FaceArray<T, kWarp> faces;
  Record<T> query;
  bool is_active;
  T bound = kInfinity<T>;
  unsigned bound_id = kPaddingKey, slot = 0;

  VAPGN_DEVICE T get_max_bound() const {
    return warp_reduce_distance(is_active ? bound : 0, Max());
  }

  VAPGN_DEVICE void add_leaf(unsigned leaf, unsigned active_mask) {
    const auto stored = faces[leaf * kWarp + get_lane_index()];
    const unsigned key = stored.get_key();
    PreparedFace<T> face;
    VAPGN_UNROLL
    for (int word = 0; word < kCornerA; word++) face.words[word] = stored(word);
    active_mask = filter_by_boxes(face, active_mask);
    if (active_mask == 0) return;
    VAPGN_UNROLL
    for (int word = kCornerA; word < kFaceKey; word++) face.words[word] = stored(word);

    VAPGN_NO_UNROLL
    for (; active_mask != 0; active_mask &= active_mask - 1) {
      const int owner = get_first_lane(active_mask);
      const T distance = find_nearest_point(get_query(owner), face).squared_distance;
      const T nearest = warp_reduce_distance(key == kPaddingKey ? kInfinity<T> : distance, Min());
      const unsigned nearest_key = warp_reduce(distance == nearest ? key : kPaddingKey, Min());
      const int winner = get_first_lane(warp_ballot(key == nearest_key));
      if (get_lane_index() == owner && winner >= 0 &&
          precedes(nearest, nearest_key, bound, bound_id)) {
        bound = nearest, bound_id = nearest_key, slot = leaf * kWarp + winner;
      }
    }
  }

 private:
  VAPGN_DEVICE Vec3<T> get_query(int lane) const { return warp_shuffle(load_vec3(query.at), lane); }

  // The lanes of `active_mask` whose query is near enough to some face's box.
  VAPGN_DEVICE unsigned filter_by_boxes(const PreparedFace<T>& face, unsigned active_mask) const {
    VAPGN_NO_UNROLL
    for (unsigned remaining = active_mask; remaining != 0; remaining &= remaining - 1) {
      const int owner = get_first_lane(remaining);
      const T distance = get_squared_length(get_box_offset(get_query(owner), face));
      if (warp_ballot(distance <= warp_shuffle(bound, owner)) == 0) active_mask ^= 1u << owner;
    }
    return active_mask;
  }
};

struct MeshSearch {
  BvhBatch queries;
  MeshIndexBatch index;
  int packet_width;
  unsigned blocks_per_pair;
};

template <class T>
__global__ void __launch_bounds__(kTraversalThreads, kResidentBlocks<T>)
    search_faces(const __grid_constant__ PointMeshForward p,
                 const __grid_constant__ MeshSearch search) {
  const int64_t b = blockIdx.x / search.blocks_per_pair;
  // The shuffle tells the compiler that the packet is the same in all lanes, which saves registers.
  const int packet =
      blockIdx.x % search.blocks_per_pair * kTraversalWarps + warp_shuffle(get_warp_index(), 0);
  const int first = packet * search.packet_width, lane = get_lane_index();
  const int size = p.pairs.point_count, face_count = p.pairs.meshes.face_count;
  const int length = read_length(p.lengths, b, size), used_count = length < 0 ? size : length;
  const int count = min(search.packet_width, used_count - first);
  const bool is_invalid =
      search.queries.get_header(b).is_invalid | search.index.trees.get_header(b).is_invalid;
  const MeshOutput<T> output(p, b);

  // A row that is not searched belongs to the lane that has the same position in sorted order.
  if (const int row = first + lane; lane < search.packet_width && row < size) {
    if (row >= used_count) {
      output.write_padding(row);
    } else if (is_invalid) {
      output.write_invalid(row);
    } else if (face_count == 0) {
      output.write_no_face(row);
    }
  }
  if (count <= 0 || is_invalid || face_count == 0) return;

  const Record<T> query = search.queries.load_point<T>(b, first + min(lane, count - 1));
  FaceCollector<T> collector{search.index.get_faces<T>(b), query, lane < count};
  traverse_bvh<Norm::kSquared>(search.index.trees, b, face_count, merge_boxes<T>({query, query}),
                               collector);
  if (!collector.is_active) return;
  const auto nearest = find_nearest_point(load_vec3(query.at), collector.faces[collector.slot]);
  if (needs_wide_search(nearest, collector.faces[collector.slot])) {
    output.search_wide(query.id, load_vec3(query.at), collector.faces, nearest.squared_distance);
  } else {
    output.write_nearest(query.id, collector.bound_id, nearest);
  }
}

template <class T>
void launch_search(const PointMeshForward& p, const BvhBatch& queries, const MeshIndexBatch& index,
                   const Device& device, const Context& context) {
  const int64_t batch = p.pairs.meshes.batch, size = p.pairs.point_count;
  const int64_t min_warps =
      kMinWaves * kResidentBlocks<T> * kTraversalWarps * device.multiprocessors;
  const int max_width = get_packet_width(kWarp, size, p.pairs.meshes.face_count);
  const int width = min<int64_t>(max_width, ceil_div(batch * size, min_warps));
  const unsigned blocks_per_pair = ceil_div(size, width * kTraversalWarps);
  launch(search_faces<T>, {batch * blocks_per_pair, kTraversalThreads}, context, p,
         MeshSearch{queries, index, width, blocks_per_pair});
}

}  // namespace

size_t point_mesh_forward(const PointMeshForward& p, const Context& context) {
  const Meshes& meshes = p.pairs.meshes;
  if (meshes.batch == 0 || p.pairs.point_count == 0) return 0;
  const Device device = open_device(context);
  const BuildTrees queries{p.pairs.points,      p.lengths, nullptr,          meshes.batch,
                           p.pairs.point_count, kTreeDim,  meshes.is_float64};
  const auto search = meshes.is_float64 ? launch_search<double> : launch_search<float>;
  Scratch scratch(context);
  if (p.index) {
    BvhBuilder builder(queries, {}, {}, scratch, device, context);
    if (const size_t bytes = scratch.get_required_bytes()) return bytes;
    builder.build(context);
    search(p, builder.trees[0], {p.index, meshes}, device, context);
  } else {
    MeshIndexBuilder builder(meshes, nullptr, queries, scratch, device, context);
    if (const size_t bytes = scratch.get_required_bytes()) return bytes;
    builder.build(context);
    search(p, builder.get_query_trees(), builder.get_index(), device, context);
  }
  return 0;
}

}  // namespace vapgn::cuda
