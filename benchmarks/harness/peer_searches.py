"""Other libraries' k-nearest-neighbour searches, each with its tree built inside the call.

Every search returns squared distances and indices.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

Neighbors = tuple[Tensor, Tensor]  # each (B, N, k)
# (queries, targets, k), for a batch.
BatchSearch = Callable[[Tensor, Tensor, int], Neighbors]
# (queries, targets, k, thread_count), for one pair: NumPy arrays on the CPU, tensors on a GPU.
CloudSearch = Callable[[Any, Any, int, int], tuple[Any, Any]]

# OpenMP's thread limit applies only to the libraries that are loaded when it is set.
if find_spec("pykdtree"):
    import_module("pykdtree.kdtree")


def search_pykdtree(leaf_size: int, queries: Any, targets: Any, k: int, thread_count: int) -> Any:
    from pykdtree.kdtree import KDTree

    return KDTree(targets, leaf_size).query(queries, k, sqr_dists=True)


def search_nanoflann(leaf_size: int, queries: Any, targets: Any, k: int, thread_count: int) -> Any:
    from pynanoflann import KDTree

    tree = KDTree(k, leaf_size=leaf_size)
    tree.fit(targets)
    distances, indices = tree.kneighbors(queries, n_jobs=thread_count)
    return distances**2, indices


def search_scipy(leaf_size: int, queries: Any, targets: Any, k: int, thread_count: int) -> Any:
    from scipy.spatial import KDTree

    tree = KDTree(targets, leaf_size, balanced_tree=False, compact_nodes=leaf_size > 16)
    distances, indices = tree.query(queries, k, workers=thread_count)
    return distances**2, indices


def search_cupy(queries: Tensor, targets: Tensor, k: int, thread_count: int) -> Neighbors:
    import cupy
    from cupyx.scipy.spatial import KDTree

    distances, indices = KDTree(cupy.asarray(targets)).query(cupy.asarray(queries), k)
    return torch.from_dlpack(distances) ** 2, torch.from_dlpack(indices)


def search_jztree(queries: Tensor, targets: Tensor, k: int, thread_count: int) -> Neighbors:
    import jax
    from jztree.knn import knn

    targets, queries = map(jax.dlpack.from_dlpack, (targets, queries))
    distances, indices = knn.jit(targets, k, part_query=queries)
    return torch.from_dlpack(distances) ** 2, torch.from_dlpack(indices)


def search_torchbvh(sort_queries: bool, queries: Tensor, targets: Tensor, k: int) -> Neighbors:
    import torchbvh

    with torchbvh.BVH(targets) as tree:  # its smallest k is 4
        indices, distances = tree.knn(queries, max(k, 4), sort_queries=sort_queries)
    return (distances, indices) if k >= 4 else (distances[..., :k], indices[..., :k])


def search_pykeops(queries: Tensor, targets: Tensor, k: int) -> Neighbors:
    from pykeops.torch import LazyTensor

    pairs = LazyTensor(queries[:, :, None]).sqdist(LazyTensor(targets[:, None]))
    distances, indices = pairs.min_argmin(dim=2) if k == 1 else pairs.Kmin_argKmin(k, dim=2)
    return distances, indices


def search_knn_points(module: str, queries: Tensor, targets: Tensor, k: int) -> Neighbors:
    """PyTorch3D's `knn_points`, from `module`. chamferdist has a copy of it."""
    distances, indices, _ = import_module(module).knn_points(queries, targets, K=k)
    return distances, indices


def search_cdist(queries: Tensor, targets: Tensor, k: int) -> Neighbors:
    distances, indices = torch.cdist(queries, targets).topk(k, largest=False)
    return distances.square(), indices


@cache
def _get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Each worker limits OpenMP to one thread, so that the total is `thread_count`."""
    return ThreadPoolExecutor(thread_count, initializer=threadpool_limits, initargs=(1, "openmp"))


def search_batches(
    search: CloudSearch, use_pool: bool, batches: Sequence[tuple[Tensor, Tensor]], k: int
) -> list[Neighbors]:
    """Runs `search` on every pair of each batch of (queries, targets). Batches have equal length.

    The threads share each search or, with `use_pool`, run whole searches, tree builds included.
    """
    is_cpu, thread_count = batches[0][0].is_cpu, torch.get_num_threads()
    pairs = [
        pair
        for batch in batches
        for pair in zip(*(clouds.numpy() if is_cpu else clouds for clouds in batch), strict=True)
    ]
    if use_pool and thread_count > 1:
        outputs = list(
            _get_thread_pool(thread_count).map(lambda p: search(p[0], p[1], k, 1), pairs)
        )
    else:
        outputs = [search(queries, targets, k, thread_count) for queries, targets in pairs]

    def stack_outputs(start: int, column: int) -> Tensor:
        arrays = [output[column] for output in outputs[start : start + batch_size]]
        stacked = torch.from_numpy(np.stack(arrays)) if is_cpu else torch.stack(arrays)
        return stacked.view(batch_size, -1, k)

    batch_size = len(batches[0][0])
    return [(stack_outputs(i, 0), stack_outputs(i, 1)) for i in range(0, len(pairs), batch_size)]


def list_kd_tree_settings(search: Callable[..., Any]) -> list[tuple[CloudSearch, bool]]:
    """The `search` and `use_pool` arguments of `search_batches` to try for a CPU kd-tree."""
    return [(partial(search, size), use_pool) for size in (16, 32) for use_pool in (True, False)]
