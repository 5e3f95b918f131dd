// Builds the trees of one or two batches of clouds in CUDA, with one sort.
#pragma once

#include "bvh/layout.cuh"
#include "common/cuda/scratch.cuh"

namespace vapgn::cuda {

struct BvhBuilder {
  // A set with batch == 0 is absent. The other fields but `size` must agree between the sets.
  BuildTrees sets[2];
  BvhBatch trees[2];
  Counters counters;  // the caller's, which the build clears

  bool uses_block_sort;
  int key_bits, cloud_bits;
  void* quantizers;  // one CurveQuantizer for each cloud
  unsigned *keys[2], *rows[2];
  unsigned* finished_blocks;  // for each cloud
  void* sort_scratch;
  size_t sort_bytes;

  // A set whose `trees` is null gets them in the scratch.
  BvhBuilder(const BuildTrees& first, const BuildTrees& second, Counters counters, Scratch& scratch,
             const Device& device, const Context& context);

  void build(const Context& context);
};

}  // namespace vapgn::cuda
