// Fits a CUDA tree's nodes to the boxes of its leaves, whatever primitives those hold.
#pragma once

#include "bvh/layout.cuh"

namespace vapgn::cuda {

constexpr int kBlockRows = kWarp * kWarp;  // the primitives under one box of level 1

template <class T>
struct LeafBoxes {
  Box<T> at[kWarp];
};

// Every thread of a tree's blocks calls this, once it can read the boxes of its block's 32 leaves.
// The block writes their parent. The last to do so, counted in `finished_blocks` from 0, writes the
// higher levels.
template <class T>
VAPGN_DEVICE void fit_nodes(const BvhBatch& trees, int64_t b, int length, int block,
                            const LeafBoxes<T>& leaf_boxes, unsigned* finished_blocks) {
  const int lane = get_lane_index(), warp_count = blockDim.x / kWarp;
  if (get_warp_index() == 0) {
    const Box<T> box = merge_boxes(leaf_boxes.at[lane]);
    if (lane == 0) trees.get_boxes<T>(b, 1)[block] = box;
  }

  const int top = get_top_level(length);
  if (top < 2 || !is_last_block(finished_blocks, count_boxes(1, length))) return;
  for (int level = 2; level <= top; level++) {
    const int last_child = count_boxes(level - 1, length) - 1;
    for (int node = get_warp_index(); node < count_boxes(level, length); node += warp_count) {
      const int child = min(node * kWarp + lane, last_child);
      const Box<T> box = merge_boxes(trees.get_boxes<T>(b, level - 1)[child]);
      if (lane == 0) trees.get_boxes<T>(b, level)[node] = box;
    }
    __syncthreads();
  }
}

}  // namespace vapgn::cuda
