// Builds mesh indices with no host-device synchronization. The point builder sorts the faces'
// centres. Then a thread prepares each face in that order, and the tree is refitted to their boxes.
// Bound by the sort, and for large meshes by writing the prepared faces.
#include "bvh/fit.cuh"
#include "point_mesh/cuda/index.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void __launch_bounds__(kThreads)
    compute_sort_positions(const __grid_constant__ Meshes meshes, T* positions,
                           unsigned blocks_per_mesh) {
  const int64_t b = blockIdx.x / blocks_per_mesh;
  const int row = blockIdx.x % blocks_per_mesh * kThreads + threadIdx.x;
  if (row >= meshes.face_count) return;
  store_vec3(positions + (b * meshes.face_count + row) * 3,
             Mesh<T>(meshes, b).get_sort_position(row));
}

// Stores the prepared faces of a leaf, one in each lane, and returns their box.
template <class T>
VAPGN_DEVICE Box<T> prepare_leaf(const Mesh<T>& mesh, const MeshIndexBatch& index, int64_t b,
                                 int leaf) {
  const int row = index.trees.get_leaves<T>(b)[leaf].id[get_lane_index()];
  const PreparedFace<T> face(mesh.load_triangle(row), mesh.is_padding(row) ? -1 : row);
  T* words = index.get_faces<T>(b).get_words(leaf * kWarp + get_lane_index());
  VAPGN_UNROLL
  for (int word = 0; word < kFaceWords; word++) words[word * kWarp] = face(word);
  Box<T> box;
  store_vec3(box.low.at, get_field(face, kBoxLow));
  store_vec3(box.high.at, get_field(face, kBoxHigh));
  box.low.id = box.high.id = bit_cast<Bits<T>>(face(kFaceKey));
  return merge_boxes(box);
}

// A block has the 32 leaves under one box of level 1.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    prepare_faces(const __grid_constant__ Meshes meshes,
                  const __grid_constant__ MeshIndexBatch index, unsigned blocks_per_mesh,
                  Counters finished_blocks) {
  const int64_t b = blockIdx.x / blocks_per_mesh;
  const int block = blockIdx.x % blocks_per_mesh;
  const int leaf_count = min(kWarp, count_boxes(0, meshes.face_count) - block * kWarp);
  LeafBoxes<T>& leaf_boxes = get_shared<LeafBoxes<T>>();
  VAPGN_NO_UNROLL
  for (int i = get_warp_index(); i < leaf_count; i += kThreads / kWarp) {
    const Box<T> box = prepare_leaf(Mesh<T>(meshes, b), index, b, block * kWarp + i);
    if (get_lane_index() == 0) index.trees.get_boxes<T>(b, 0)[block * kWarp + i] = box;
    // The last leaf's box also stands for the leaves that the block lacks.
    const int lane = get_lane_index();
    if (min(lane, leaf_count - 1) == i) leaf_boxes.at[lane] = box;
  }
  __syncthreads();
  fit_nodes(index.trees, b, meshes.face_count, block, leaf_boxes, finished_blocks.at + b);
}

template <class T>
void launch_build(const Meshes& meshes, const MeshIndexBatch& index, BvhBuilder& bvh_builder,
                  const Context& context) {
  T* positions = static_cast<T*>(const_cast<void*>(bvh_builder.sets[0].points));
  unsigned blocks_per_mesh = ceil_div(meshes.face_count, kThreads);
  launch(compute_sort_positions<T>, {meshes.batch * blocks_per_mesh, kThreads}, context, meshes,
         positions, blocks_per_mesh);
  bvh_builder.build(context);
  blocks_per_mesh = ceil_div(meshes.face_count, kBlockRows);
  launch(prepare_faces<T>, {meshes.batch * blocks_per_mesh, kThreads}, context, meshes, index,
         blocks_per_mesh, bvh_builder.counters);
}

BuildTrees allocate_positions(const Meshes& meshes, void* index, Scratch& scratch) {
  const auto [batch, count] = std::pair(meshes.batch, meshes.face_count);
  const int64_t index_bytes = BvhBatch(nullptr, count, meshes.is_float64).stride +
                              count_face_bytes(count, meshes.is_float64);
  if (!index) index = scratch.allocate<char>(batch * index_bytes);
  const void* positions = scratch.allocate<char>(batch * count * 3 * (meshes.is_float64 ? 8 : 4));
  // While the scratch is only measured, a null `trees` would be counted a second time.
  return {positions, nullptr, index ? index : &scratch, batch, count, kTreeDim, meshes.is_float64};
}

}  // namespace

MeshIndexBuilder::MeshIndexBuilder(const Meshes& meshes, void* index, const BuildTrees& queries,
                                   Scratch& scratch, const Device& device, const Context& context)
    : meshes_(meshes),
      bvh_builder_{allocate_positions(meshes, index, scratch),
                   queries,
                   Counters(meshes.batch, scratch),
                   scratch,
                   device,
                   context} {}

void MeshIndexBuilder::build(const Context& context) {
  const auto launch_all = meshes_.is_float64 ? launch_build<double> : launch_build<float>;
  launch_all(meshes_, get_index(), bvh_builder_, context);
}

size_t build_mesh_index(const BuildMeshIndex& p, const Context& context) {
  Scratch scratch(context);
  MeshIndexBuilder builder(p.meshes, p.index, {}, scratch, open_device(context), context);
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;
  builder.build(context);
  return 0;
}

}  // namespace vapgn::cuda
