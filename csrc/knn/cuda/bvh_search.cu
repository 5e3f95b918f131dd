// The nearest neighbour through trees in CUDA. A warp searches for a packet of sorted queries.
//
// A few packets take many times the mean work, and the kernel would wait for them. So a packet's
// work is limited, and one that exceeds the limit is queued for a second kernel. There a packet for
// which the tree prunes is split into narrow ones, and any other scans every leaf with a whole
// block.
#include "bvh/build.cuh"
#include "knn/cuda/candidates.cuh"
#include "knn/cuda/collectors.cuh"

namespace vapgn::cuda {
namespace {

// Work is counted in tests of a box and rounds over a leaf, which cost about the same.
constexpr int kMinWorkLimit = 128, kWorkPerWave = 32;  // a packet's mean is 45 to 60
constexpr int kDensityCheckWork = 32;
constexpr int kMinDenseSamples = 24;  // of 32
constexpr int kSplitWidth = 4;

template <class T>
constexpr int kResidentBlocks = sizeof(T) == 4 ? 6 : 3;  // per multiprocessor, without spills

enum Queue { kSplitQueue, kScanQueue, kQueueCount };

template <class T>
struct PacketSearch {
  BvhBatch trees[2];
  Candidates<T> candidates;
  int width[2], packet_count[2];  // for each side of a pair
  int max_work;
  T initial_bound;
  Counters queue_lengths;
  int64_t* queues[kQueueCount];  // indices of packets
};

// The sorted queries [first, first + count) of one cloud. Those of x precede those of y.
struct Packet {
  int64_t b;
  int side, first, count, target_count;

  template <class T>
  VAPGN_DEVICE Packet(const KnnSearch& p, const PacketSearch<T>& search, int64_t b, int index)
      : b(b) {
    side = index >= search.packet_count[0];
    first = (index - side * search.packet_count[0]) * search.width[side];
    const PairHeader pair = make_pair_header(p, b);
    count = min(search.width[side], count_searched_results(p.clouds, pair, side) - first);
    target_count = get_length(pair, 1 - side);
  }

  VAPGN_DEVICE static int64_t encode(int64_t b, int index) { return b << 32 | index; }

  template <class T>
  VAPGN_DEVICE static Packet decode(const KnnSearch& p, const PacketSearch<T>& search,
                                    int64_t code) {
    return Packet(p, search, code >> 32, int(code));
  }
};

template <class T, Norm N>
VAPGN_DEVICE NearestCollector<T, N> make_collector(const PacketSearch<T>& search, Packet packet) {
  return {search.trees[packet.side], packet.b, packet.first, packet.count,
          search.trees[1 - packet.side].template get_leaves<T>(packet.b)};
}

template <class T, Norm N>
__global__ void __launch_bounds__(kTraversalThreads, kResidentBlocks<T>)
    search_packets(const __grid_constant__ KnnSearch p,
                   const __grid_constant__ PacketSearch<T> search, int blocks_per_pair,
                   Counters counters) {
  const int64_t b = blockIdx.x / unsigned(blocks_per_pair);
  // The shuffle tells the compiler that the packet is the same in all lanes, which saves registers.
  const int index =
      blockIdx.x % unsigned(blocks_per_pair) * kTraversalWarps + warp_shuffle(get_warp_index(), 0);
  const int lane = get_lane_index();
  const Packet packet(p, search, b, index);
  counters.clear();
  const bool is_invalid =
      search.trees[0].get_header(b).is_invalid | search.trees[1].get_header(b).is_invalid;
  if (index == 0 && lane == 0) search.candidates.invalid_flags[b] = is_invalid;
  if (packet.count <= 0) return;
  Neighbor<T>* results = search.candidates.get_range(p.clouds, b, packet.side, 0);
  if (is_invalid) {
    if (lane < packet.count) results[packet.first + lane] = {};
    return;
  }

  const BvhBatch& targets = search.trees[1 - packet.side];
  auto collector = make_collector<T, N>(search, packet);
  collector.bound = search.initial_bound;
  constexpr int kStoppedAsDense = -1;
  int work = 0, work_limit = kDensityCheckWork;
  const auto should_stop = [&](unsigned active_mask) {
    work += 1 + ceil_div(__popc(active_mask), collector.kQueriesPerRound);
    if (work < work_limit) return false;
    // Each lane samples one leaf, to estimate the fraction that the tree cannot prune.
    const int leaf = lane * count_boxes(0, packet.target_count) / kWarp;
    const Box<T> box = targets.get_boxes<T>(b, 0)[leaf];
    const bool is_dense = __popc(warp_ballot(may_improve<N>(collector, box))) >= kMinDenseSamples;
    work_limit = is_dense ? kStoppedAsDense : min(2 * work_limit, search.max_work);
    return is_dense || work >= search.max_work;
  };
  const bool is_complete = traverse_bvh<N>(targets, b, packet.target_count,
                                           collector.get_packet_box(), collector, should_stop);
  collector.resolve_id();
  if (collector.is_active) results[collector.query.id] = {collector.bound, int(collector.bound_id)};
  if (is_complete || lane != 0) return;
  const Queue queue = work_limit == kStoppedAsDense ? kScanQueue : kSplitQueue;
  search.queues[queue][atomicAdd(search.queue_lengths.at + queue, 1u)] = Packet::encode(b, index);
}

// Continues a queued packet from the neighbours found so far. search_leaves(collector) does the
// work, and returns whether this warp holds the results.
template <class T, Norm N, class SearchLeaves>
VAPGN_DEVICE void resume_packet(const KnnSearch& p, const PacketSearch<T>& search, Packet packet,
                                SearchLeaves search_leaves) {
  auto collector = make_collector<T, N>(search, packet);
  Neighbor<T>& result =
      search.candidates.get_range(p.clouds, packet.b, packet.side, 0)[collector.query.id];
  if (collector.is_active) collector.bound = result.distance, collector.bound_id = result.index;
  if (search_leaves(collector) && collector.is_active) {
    result = {collector.bound, int(collector.bound_id)};
  }
}

template <class T, Norm N>
__global__ void __launch_bounds__(kTraversalThreads, kResidentBlocks<T>)
    search_queued_packets(const __grid_constant__ KnnSearch p,
                          const __grid_constant__ PacketSearch<T> search) {
  struct WarpResults {
    T bound[kTraversalWarps][kWarp];
    unsigned id[kTraversalWarps][kWarp];
  };
  const int lane = get_lane_index(), warp = get_warp_index();
  const int64_t scan_count = search.queue_lengths.at[kScanQueue];
  constexpr int kSplits = kWarp / kSplitWidth;
  const int64_t split_count = int64_t(kSplits) * search.queue_lengths.at[kSplitQueue];

  for (int64_t task = blockIdx.x; task < scan_count; task += gridDim.x) {
    const Packet packet = Packet::decode(p, search, search.queues[kScanQueue][task]);
    resume_packet<T, N>(p, search, packet, [&](auto& collector) {
      VAPGN_NO_UNROLL
      for (int leaf = warp; leaf < count_boxes(0, packet.target_count); leaf += kTraversalWarps) {
        collector.add_leaf(leaf, kAllLanes);
      }
      collector.resolve_id();
      WarpResults& results = get_shared<WarpResults>();
      results.bound[warp][lane] = collector.bound, results.id[warp][lane] = collector.bound_id;
      __syncthreads();
      for (int other = 1; warp == 0 && other < kTraversalWarps; other++) {
        const T bound = results.bound[other][lane];
        const unsigned id = results.id[other][lane];
        if (precedes(bound, id, collector.bound, collector.bound_id)) {
          collector.bound = bound, collector.bound_id = id;
        }
      }
      __syncthreads();
      return warp == 0;
    });
  }

  const int64_t warp_count = int64_t(gridDim.x) * kTraversalWarps;
  for (int64_t task = blockIdx.x * kTraversalWarps + warp; task < split_count; task += warp_count) {
    Packet packet = Packet::decode(p, search, search.queues[kSplitQueue][unsigned(task) / kSplits]);
    const int offset = unsigned(task) % kSplits * kSplitWidth;
    packet.first += offset, packet.count = min(kSplitWidth, packet.count - offset);
    if (packet.count <= 0) continue;
    resume_packet<T, N>(p, search, packet, [&](auto& collector) {
      traverse_bvh<N>(search.trees[1 - packet.side], packet.b, packet.target_count,
                      collector.get_packet_box(), collector);
      collector.resolve_id();
      return true;
    });
  }
}

}  // namespace

template <class T>
Candidates<T> search_by_packets(const KnnSearch& p, const SearchResources& resources) {
  const auto& [scratch, counters, device, context] = resources;
  const Clouds& c = p.clouds;
  PacketSearch<T> search;
  for (int side = 0; side < 2; side++) {
    search.width[side] = get_packet_width(kWarp, c.size[side], c.size[1 - side]);
    search.packet_count[side] = ceil_div(count_results(c, side), search.width[side]);
  }
  const int packets_per_pair = search.packet_count[0] + search.packet_count[1];
  const int64_t packet_count = c.batch * packets_per_pair,
                resident_blocks = kResidentBlocks<T> * device.multiprocessors;
  // With more waves of blocks, a slow packet delays the kernel by less.
  const int64_t waves = packet_count / (resident_blocks * kTraversalWarps);
  search.max_work = kMinWorkLimit + min<int64_t>(waves, 1 << 10) * kWorkPerWave;
  search.initial_bound = get_selection<T>(p).bound;
  search.queue_lengths = Counters(kQueueCount, scratch);
  for (auto& queue : search.queues) queue = scratch.allocate<int64_t>(packet_count);
  search.candidates.allocate(c, scratch);
  BvhBuilder builder(get_tree_input(p, 0), p.y_trees ? BuildTrees{} : get_tree_input(p, 1),
                     search.queue_lengths, scratch, device, context);
  if (scratch.get_required_bytes()) return {};

  search.trees[0] = builder.trees[0];
  search.trees[1] = p.y_trees ? BvhBatch(p.y_trees, c.size[1], c.is_float64) : builder.trees[1];
  builder.build(context);
  const int blocks_per_pair = max(1, ceil_div(packets_per_pair, kTraversalWarps));
  const int64_t queue_blocks = min(packet_count * 2, resident_blocks * 2);
  visit_norm<T, kTreeDim>(c.metric, [&](auto space) {
    constexpr Norm N = decltype(space)::kNorm;
    launch(search_packets<T, N>, {c.batch * blocks_per_pair, kTraversalThreads}, resources.context,
           p, search, blocks_per_pair, resources.counters);
    launch(search_queued_packets<T, N>, {queue_blocks, kTraversalThreads}, resources.context, p,
           search);
  });
  return search.candidates;
}

template CandidateSearch<float> search_by_packets<float>;
template CandidateSearch<double> search_by_packets<double>;

}  // namespace vapgn::cuda
