// Builds trees in four steps with no host-device synchronization: fit each cloud's quantizer,
// compute keys, sort them, and gather the points into leaves and boxes. A cloud that fits in shared
// memory is sorted by one block. Otherwise the whole batch is sorted at once, which then bounds the
// speed.
#include "bvh/build.cuh"
#include "bvh/fit.cuh"
#include "bvh/sort_key.cuh"
#include "common/cuda/quad.cuh"
#include "common/cuda/sort.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kKeyThreads = 256, kSortThreads = 1024;
constexpr int kRowBits = 14, kMaxBlockSortRows = 1 << kRowBits;  // a row shares a word with its key
constexpr int kKeysPerLoad = 4;

VAPGN_INLINE int count_blocks(const BuildTrees& set) {
  return max(1, ceil_div(set.size, kBlockRows));
}
VAPGN_INLINE int count_keys(const BuildTrees& set) { return round_up(set.size, kKeysPerLoad); }

// The cloud that a block works on. The clouds of the first set precede those of the second.
template <class T>
struct BlockTask {
  int set, block;
  int64_t b, cloud_index, first_key;
  Cloud<T> cloud;
  bool has_invalid_length;

  VAPGN_DEVICE BlockTask(const BvhBuilder& builder, bool is_one_block_per_cloud) {
    const BuildTrees& first = builder.sets[0];
    const unsigned first_blocks = first.batch * (is_one_block_per_cloud ? 1 : count_blocks(first));
    set = blockIdx.x >= first_blocks;
    const BuildTrees& p = builder.sets[set];
    const unsigned index = blockIdx.x - set * first_blocks;
    const unsigned blocks = is_one_block_per_cloud ? 1 : count_blocks(p);
    b = index / blocks, block = index % blocks;
    cloud_index = set * first.batch + b;
    first_key = set * first.batch * count_keys(first) + b * count_keys(p);
    const int length = read_length(p.lengths, b, p.size);
    has_invalid_length = length < 0;
    cloud = {static_cast<const T*>(p.points) + b * p.size * p.dim, max(length, 0), p.dim};
  }
};

template <class T>
__global__ void __launch_bounds__(kSampleCount)
    fit_quantizers(const __grid_constant__ BvhBuilder builder) {
  const BlockTask<T> task(builder, true);
  builder.counters.clear();
  if (threadIdx.x == 0) {
    char* tree = builder.trees[task.set].get_tree(task.b);
    *reinterpret_cast<BvhHeader*>(tree) = {task.cloud.length, task.has_invalid_length};
    builder.finished_blocks[task.cloud_index] = 0;
  }
  auto* quantizers = static_cast<CurveQuantizer<T>*>(builder.quantizers);
  if (task.cloud.length > 0) CurveQuantizer<T>::fit(task.cloud, quantizers[task.cloud_index]);
}

// Padding gets the largest key, and stays last because both sorts are stable.
template <class T>
__global__ void __launch_bounds__(kKeyThreads)
    compute_keys(const __grid_constant__ BvhBuilder builder) {
  const BlockTask<T> task(builder, false);
  const auto& quantizer = static_cast<CurveQuantizer<T>*>(builder.quantizers)[task.cloud_index];
  const int end = min((task.block + 1) * kBlockRows, count_keys(builder.sets[task.set]));
  for (int i = task.block * kBlockRows + threadIdx.x; i < end; i += kKeyThreads) {
    const unsigned key = i < task.cloud.length
                             ? quantizer.compute_key(make_record(task.cloud, i), builder.key_bits)
                             : (1u << builder.key_bits) - 1;
    if (builder.uses_block_sort) {
      builder.keys[0][task.first_key + i] = key << kRowBits | i;
    } else {
      builder.keys[0][task.first_key + i] = unsigned(task.cloud_index) << builder.key_bits | key;
      builder.rows[0][task.first_key + i] = i;
    }
  }
}

template <int kItems>
using SortStorage = typename BlockRadixSort<kSortThreads, kItems>::TempStorage;

template <int kItems>
__global__ void __launch_bounds__(kSortThreads, 1)
    sort_clouds(const __grid_constant__ BvhBuilder builder) {
  const BlockTask<char> task(builder, true);
  unsigned keys[kItems];
  VAPGN_UNROLL
  for (int item = 0; item < kItems; item += kKeysPerLoad) {
    const int i = threadIdx.x * kItems + item;
    Quad<unsigned> pack{{~0u, ~0u, ~0u, ~0u}};
    if (i < task.cloud.length) pack = load_quad(builder.keys[0] + task.first_key, i / kKeysPerLoad);
    VAPGN_UNROLL
    for (int j = 0; j < kKeysPerLoad; j++) keys[item + j] = pack.at[j];
  }
  BlockRadixSort<kSortThreads, kItems>(*get_dynamic_shared<SortStorage<kItems>>())
      .SortBlockedToStriped(keys, kRowBits, kRowBits + builder.key_bits);
  VAPGN_UNROLL
  for (int item = 0; item < kItems; item++) {
    const int i = item * kSortThreads + threadIdx.x;
    if (i < task.cloud.length) builder.rows[0][task.first_key + i] = keys[item] % kMaxBlockSortRows;
  }
}

// A block writes 32 leaves and their boxes. The last block of a cloud writes the higher levels.
template <class T>
__global__ void __launch_bounds__(kBlockRows, 1)
    fill_trees(const __grid_constant__ BvhBuilder builder) {
  const BlockTask<T> task(builder, false);
  const BvhBatch& trees = builder.trees[task.set];
  const int length = task.cloud.length, lane = get_lane_index();
  const int i = task.block * kBlockRows + threadIdx.x;
  if (task.block * kBlockRows >= length) return;

  const unsigned row = builder.rows[0][task.first_key + min(i, length - 1)];
  const Record<T> point = make_record(task.cloud, row);
  const Box<T> leaf_box = merge_boxes<T>({point, point});
  if (i - lane < length) {
    trees.get_leaves<T>(task.b)[i / kWarp].store(lane, point);
    if (lane == 0) trees.get_boxes<T>(task.b, 0)[i / kWarp] = leaf_box;
  }
  LeafBoxes<T>& leaf_boxes = get_shared<LeafBoxes<T>>();
  if (lane == 0) leaf_boxes.at[get_warp_index()] = leaf_box;
  const bool is_valid = is_finite(point.at[0]) && is_finite(point.at[1]) && is_finite(point.at[2]);
  if (__syncthreads_or(!is_valid) && threadIdx.x == 0) {
    atomicMax(&reinterpret_cast<BvhHeader*>(trees.get_tree(task.b))->is_invalid, 1);
  }
  fit_nodes(trees, task.b, length, task.block, leaf_boxes,
            builder.finished_blocks + task.cloud_index);
}

int count_index_bits(int64_t count) {
  int bits = 1;
  while (int64_t(1) << bits < count) bits++;
  return bits;
}

int get_max_size(const BuildTrees (&sets)[2]) { return max(sets[0].size, sets[1].size); }

int64_t count_all_keys(const BuildTrees (&sets)[2]) {
  return sets[0].batch * count_keys(sets[0]) + sets[1].batch * count_keys(sets[1]);
}

// The smallest instance of sort_clouds for clouds of `size` rows, and its shared memory.
std::pair<void (*)(BvhBuilder), int> select_block_sort(int size) {
  if (size <= 4 * kSortThreads) return {sort_clouds<4>, sizeof(SortStorage<4>)};
  if (size <= 8 * kSortThreads) return {sort_clouds<8>, sizeof(SortStorage<8>)};
  return {sort_clouds<16>, sizeof(SortStorage<16>)};
}

template <class T>
void launch_build(BvhBuilder& builder, const Context& context) {
  const auto& sets = builder.sets;
  const int64_t clouds = sets[0].batch + sets[1].batch;
  const int64_t blocks =
      sets[0].batch * count_blocks(sets[0]) + sets[1].batch * count_blocks(sets[1]);
  launch(fit_quantizers<T>, {clouds, kSampleCount}, context, builder);
  launch(compute_keys<T>, {blocks, kKeyThreads}, context, builder);
  if (builder.uses_block_sort) {
    const auto [kernel, shared_bytes] = select_block_sort(get_max_size(sets));
    launch(kernel, {clouds, kSortThreads, shared_bytes}, context, builder);
  } else if (clouds > 0) {
    sort_pairs(builder.keys, builder.rows, count_all_keys(sets),
               builder.cloud_bits + builder.key_bits, builder.sort_scratch, builder.sort_bytes,
               context);
  }
  launch(fill_trees<T>, {blocks, kBlockRows}, context, builder);
}

}  // namespace

BvhBuilder::BvhBuilder(const BuildTrees& first, const BuildTrees& second, Counters counters,
                       Scratch& scratch, const Device& device, const Context& context)
    : sets{first, second}, counters(counters), keys{}, rows{} {
  for (int set = 0; set < 2; set++) {
    trees[set] = BvhBatch(sets[set].trees, sets[set].size, first.is_float64);
    if (sets[set].trees) continue;
    trees[set].memory = scratch.allocate<char>(sets[set].batch * trees[set].stride);
  }
  const int64_t clouds = first.batch + second.batch, key_count = count_all_keys(sets);
  const int size = get_max_size(sets);
  uses_block_sort =
      size <= kMaxBlockSortRows && select_block_sort(size).second <= device.max_shared_bytes;
  // The offset in a key gains a bit of precision each time the intervals' populations double. Keys
  // fill whole passes of the sort: 4 bits each in a block, and 8 on the device.
  const int needed_bits = count_index_bits(size) + 4;
  cloud_bits = uses_block_sort ? 0 : count_index_bits(clouds);
  key_bits = uses_block_sort ? min(round_up(max(needed_bits, 16), 4), 32 - kRowBits)
                             : min(round_up(cloud_bits + needed_bits, 8), 32) - cloud_bits;

  quantizers = scratch.allocate<CurveQuantizer<double>>(clouds);
  finished_blocks = scratch.allocate<unsigned>(clouds);
  for (int copy = 0; copy < (uses_block_sort ? 1 : 2); copy++) {
    keys[copy] = scratch.allocate<unsigned>(key_count);
    rows[copy] = scratch.allocate<unsigned>(key_count);
  }
  if (uses_block_sort || clouds == 0) return;
  sort_bytes = sort_pairs(keys, rows, key_count, cloud_bits + key_bits, nullptr, 0, context);
  sort_scratch = scratch.allocate<char>(sort_bytes);
}

void BvhBuilder::build(const Context& context) {
  sets[0].is_float64 ? launch_build<double>(*this, context) : launch_build<float>(*this, context);
}

int64_t tree_bytes(int size, bool is_float64) { return BvhBatch(nullptr, size, is_float64).stride; }

size_t build_trees(const BuildTrees& p, const Context& context) {
  Scratch scratch(context);
  BvhBuilder builder(p, {}, {}, scratch, open_device(context), context);
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;
  builder.build(context);
  return 0;
}

}  // namespace vapgn::cuda
