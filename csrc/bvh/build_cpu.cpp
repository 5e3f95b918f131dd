// Builds the trees of a batch on the CPU. Bound by the sort in sort_cpu.h.
#include "bvh/layout_cpu.h"
#include "common/cpu/batch.h"
#include "common/cpu/checks.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

template <class T>
void build(const BuildTrees& p) {
  const int size = p.size, dim = p.dim;
  const int64_t stride = Bvh<T>::count_bytes(size);
  prefer_huge_pages(p.trees, p.batch * stride);
  for_each_batch_item(p.batch, size, [&](int64_t b) {
    const T* points = static_cast<const T*>(p.points) + b * size * dim;
    const Cloud<T> cloud{points, read_length(p.lengths, b, size), dim};
    char* memory = static_cast<char*>(p.trees) + b * stride;
    const Bvh<T> tree(memory, cloud.length);
    const bool is_invalid = !is_all_finite(cloud);
    // Unused bytes are cleared, so that a tree is a function of its cloud.
    const int64_t used_bytes = is_invalid ? kBvhHeaderBytes : tree.get_used_bytes();
    memset(memory, 0, kBvhHeaderBytes);
    memset(memory + used_bytes, 0, stride - used_bytes);
    *reinterpret_cast<BvhHeader*>(memory) = {cloud.length, is_invalid};
    if (!is_invalid) tree.build(cloud);
  });
}

}  // namespace

int64_t tree_bytes(int size, bool is_float64) {
  return is_float64 ? Bvh<double>::count_bytes(size) : Bvh<float>::count_bytes(size);
}

size_t build_trees(const BuildTrees& p, const Context&) {
  check_lengths("lengths", p.lengths, p.batch, p.size);
  p.is_float64 ? build<double>(p) : build<float>(p);
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
