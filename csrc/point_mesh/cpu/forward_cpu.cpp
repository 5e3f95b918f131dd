// The nearest face on the CPU. Packets of sorted queries, one in each lane, traverse the mesh's
// tree. In a leaf, a face is tested only if its own box is near enough to some query, at a sixth of
// the cost. Bound by those two kinds of test, and for large meshes by the build.
#include "bvh/traversal_cpu.h"
#include "common/cpu/batch.h"
#include "point_mesh/cpu/index_cpu.h"
#include "point_mesh/output.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

// The nearest face to the query in each lane.
template <class T>
struct FaceCollector {
  using V = Vector<T>;
  using Ids = Bits<V>;
  static constexpr int k = 1, kLeafSize = Bvh<T>::kLeafSize;

  FaceArray<T, kLanes<T>> faces;
  V bound{};
  Ids bound_id{}, slots{};

  VAPGN_INLINE void reset() {
    bound = splat<V>(kInfinity<T>), bound_id = splat<Ids>(kPaddingKey), slots = Ids{};
  }

  // First the faces whose box is some lane's nearest. They rule out most of the others.
  void add_leaf(int leaf, const V (&axes)[3]) {
    const Vec3<V> query = load_vec3(axes);
    const T* words = faces.get_words(leaf * kLeafSize);
    V box_distances[kLeafSize], limit = bound;
    VAPGN_UNROLL
    for (int j = 0; j < kLeafSize; j++) {
      const T* face = words + j / kLanes<T> * kLanes<T> * kFaceWords + j % kLanes<T>;
      box_distances[j] = get_squared_length(get_box_offset(query, Broadcast{{face}}));
      limit = min_nonnegative(limit, box_distances[j]);
    }
    unsigned tested_mask = 0;
    for (int round = 0; round < 2; round++, limit = bound) {
      unsigned mask = 0;
      VAPGN_UNROLL
      for (int j = 0; j < kLeafSize; j++) {
        mask |= unsigned(get_less_equal_mask(box_distances[j], limit) != 0) << j;
      }
      if (mask == 0) return;
      mask &= ~tested_mask, tested_mask = mask;
      for (; mask; mask &= mask - 1) add_face(query, leaf * kLeafSize + get_first_lane(mask));
    }
  }

 private:
  // One face in every lane.
  struct Broadcast {
    typename FaceArray<T, kLanes<T>>::Face face;

    VAPGN_INLINE V operator()(int word) const { return splat<V>(face(word)); }
  };

  VAPGN_INLINE void add_face(Vec3<V> query, int slot) {
    const unsigned key = faces[slot].get_key();
    if (key == kPaddingKey) return;
    const V distance = find_nearest_point(query, Broadcast{faces[slot]}).squared_distance;
    const auto is_nearer = precedes(distance, splat<Ids>(key), bound, bound_id);
    bound = min_nonnegative(bound, distance);
    bound_id = is_nearer ? splat<Ids>(key) : bound_id;
    slots = is_nearer ? splat<Ids>(slot) : slots;
  }
};

// Finds each lane's nearest point on the face that won, and writes the sorted queries
// [first, first + count).
template <class T>
void write_packet(const Bvh<T>& queries, int first, int count, const FaceCollector<T>& collector,
                  const MeshOutput<T>& output) {
  constexpr int kLeafSize = Bvh<T>::kLeafSize;
  const auto& leaf = queries.get_leaf(first / kLeafSize);
  const int offset = first % kLeafSize;
  const auto query = make_vec3([&](int k) {
    return gather_lanes<T>([&](int lane) { return leaf.axis[k][offset + min(lane, count - 1)]; });
  });
  typename FaceArray<T, kLanes<T>>::Face faces[kLanes<T>];
  for (int lane = 0; lane < kLanes<T>; lane++) faces[lane] = collector.faces[collector.slots[lane]];
  const auto points = find_nearest_point(query, [&](int word) {
    return gather_lanes<T>([&](int lane) { return faces[lane](word); });
  });

  for (int lane = 0; lane < count; lane++) {
    const int row = leaf.id[offset + lane];
    const NearestPoint<T> nearest{points.squared_distance[lane], get_lane(points.offset, lane),
                                  get_lane(points.weights, lane)};
    if (needs_wide_search(nearest, faces[lane])) {
      check_interrupt();
      output.search_wide(row, get_lane(query, lane), collector.faces, nearest.squared_distance);
    } else {
      output.write_nearest(row, collector.bound_id[lane], nearest);
    }
  }
}

template <class T>
void search_mesh(Cloud<T> cloud, const MeshIndex<T>& index, const MeshOutput<T>& output) {
  const OwnedBvh<T> queries(cloud);
  const int step =
      std::clamp(round_up(cloud.length / (16 * thread_count()), Bvh<T>::kLeafSize), 64, 2048);
  parallel_ranges(cloud.length, step, [&](int begin, int end) {
    FaceCollector<T> collector{index.faces};
    Traversal<T, Norm::kSquared, FaceCollector<T>, Primitives::kCustom>(index.tree, collector)
        .run(queries, begin, end,
             [&](int first, int count) { write_packet(queries, first, count, collector, output); });
  });
}

template <class T>
void search_pair(const PointMeshForward& p, int64_t b) {
  const Meshes& meshes = p.pairs.meshes;
  const Buffer<char> memory(p.index ? 0 : MeshIndex<T>::count_bytes(meshes.face_count));
  const auto index = p.index ? MeshIndex<T>(p.index, meshes.batch, b, meshes.face_count)
                             : MeshIndex<T>(memory.data(), 1, 0, meshes.face_count);
  if (!p.index) index.build(meshes, b);

  const int size = p.pairs.point_count;
  const Cloud<T> cloud{static_cast<const T*>(p.pairs.points) + b * size * 3,
                       read_length(p.lengths, b, size), 3};
  const MeshOutput<T> output(p, b);
  for (int row = cloud.length; row < size; row++) output.write_padding(row);
  if (index.header->is_invalid || !is_all_finite(cloud)) {
    for (int row = 0; row < cloud.length; row++) output.write_invalid(row);
  } else if (meshes.face_count == 0) {
    for (int row = 0; row < cloud.length; row++) output.write_no_face(row);
  } else {
    search_mesh(cloud, index, output);
  }
}

template <class T>
void build_index(const BuildMeshIndex& p) {
  const Meshes& meshes = p.meshes;
  prefer_huge_pages(p.index, meshes.batch * MeshIndex<T>::count_bytes(meshes.face_count));
  for_each_batch_item(meshes.batch, meshes.face_count, [&](int64_t b) {
    MeshIndex<T>(p.index, meshes.batch, b, meshes.face_count).build(meshes, b);
  });
}

}  // namespace

size_t build_mesh_index(const BuildMeshIndex& p, const Context&) {
  p.meshes.is_float64 ? build_index<double>(p) : build_index<float>(p);
  return 0;
}

size_t point_mesh_forward(const PointMeshForward& p, const Context&) {
  const Meshes& meshes = p.pairs.meshes;
  check_lengths("lengths", p.lengths, meshes.batch, p.pairs.point_count);
  const int64_t row_count = int64_t(4) * p.pairs.point_count + (p.index ? 0 : meshes.face_count);
  for_each_batch_item(meshes.batch, row_count, [&](int64_t b) {
    meshes.is_float64 ? search_pair<double>(p, b) : search_pair<float>(p, b);
  });
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
