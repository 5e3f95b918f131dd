// The indices of a batch of meshes in CUDA, and their builder.
#pragma once

#include "bvh/build.cuh"
#include "point_mesh/mesh.h"

namespace vapgn::cuda {

struct MeshIndexBatch {
  BvhBatch trees;
  const char* face_memory;

  MeshIndexBatch(const void* index, const Meshes& meshes)
      : trees(index, meshes.face_count, meshes.is_float64),
        face_memory(index ? trees.memory + meshes.batch * trees.stride : nullptr) {}

  template <class T>
  VAPGN_DEVICE FaceArray<T, kWarp> get_faces(int64_t b) const {
    return {face_memory, b, trees.size};
  }
};

// Builds the meshes' index, and in the same sort the trees of `queries`, if it has any clouds.
class MeshIndexBuilder {
 public:
  // With a null `index`, it is built in the scratch.
  MeshIndexBuilder(const Meshes& meshes, void* index, const BuildTrees& queries, Scratch& scratch,
                   const Device& device, const Context& context);

  void build(const Context& context);

  MeshIndexBatch get_index() const { return {bvh_builder_.trees[0].memory, meshes_}; }
  BvhBatch get_query_trees() const { return bvh_builder_.trees[1]; }

 private:
  Meshes meshes_;
  BvhBuilder bvh_builder_;
};

}  // namespace vapgn::cuda
