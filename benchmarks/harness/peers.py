"""The libraries that the searches are compared with, and the settings to try for each."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from torch import Tensor

from benchmarks.harness import peer_losses as losses
from benchmarks.harness import peer_searches as searches
from benchmarks.harness.options import Options
from benchmarks.harness.peer_searches import BatchSearch, CloudSearch
from benchmarks.harness.workloads import Loss

MAX_RELATIVE_ERROR = 1e-4  # a peer whose result is further from the exact one is not ranked


@dataclass(frozen=True)
class Peer:
    """`losses` and `searches` have one function for each setting. The fastest counts."""

    name: str
    module: str
    losses: list[Loss]
    searches: Sequence[BatchSearch] = ()
    max_pair_count: float = math.inf  # above this it is far slower than a tree, or out of memory

    def accepts(self, x: Tensor, y: Tensor) -> bool:
        return len(x) * x.shape[1] * y.shape[1] <= self.max_pair_count


def _wrap_batch_searches(
    name: str, settings: list[BatchSearch], max_pair_count: float = math.inf
) -> Peer:
    loss_settings = [losses.make_batch_search_loss(search) for search in settings]
    return Peer(name, name, loss_settings, settings, max_pair_count)


def _wrap_cloud_searches(
    name: str, settings: list[tuple[CloudSearch, bool]], max_pair_count: float = math.inf
) -> Peer:
    def make_search(search: CloudSearch, use_pool: bool) -> BatchSearch:
        return lambda x, y, k: searches.search_batches(search, use_pool, [(x, y)], k)[0]

    loss_settings = [losses.make_cloud_search_loss(*setting) for setting in settings]
    search_settings = [make_search(*setting) for setting in settings]
    return Peer(name, name, loss_settings, search_settings, max_pair_count)


def _iterate_peers(device: str) -> Iterator[Peer]:
    max_brute_force_pairs, max_matrix_size = (6e8, 2e8) if device == "cpu" else (1e11, 4e9)
    if device == "cpu":
        for name, search, max_pair_count in (
            ("pykdtree", searches.search_pykdtree, math.inf),
            ("pynanoflann", searches.search_nanoflann, math.inf),
            ("scipy", searches.search_scipy, 2e12),
        ):
            yield _wrap_cloud_searches(name, searches.list_kd_tree_settings(search), max_pair_count)
    else:
        for name, loss in (
            ("chamfer_3D", losses.compute_chamfer3d_loss),
            ("kaolin", losses.compute_kaolin_loss),
        ):
            yield Peer(name, name, [loss], [], max_brute_force_pairs)
        yield _wrap_batch_searches("pykeops", [searches.search_pykeops], max_brute_force_pairs)
        orders = True, False
        yield _wrap_batch_searches(
            "torchbvh", [partial(searches.search_torchbvh, o) for o in orders]
        )
        yield _wrap_cloud_searches("jztree", [(searches.search_jztree, False)])
        yield _wrap_cloud_searches("cupy", [(searches.search_cupy, False)], 2e12)
    for name, loss, knn_module in (
        ("pytorch3d", losses.compute_pytorch3d_loss, "pytorch3d.ops"),
        ("chamferdist", losses.compute_chamferdist_loss, "chamferdist.chamfer"),
    ):
        knn = partial(searches.search_knn_points, knn_module)
        yield Peer(name, name, [loss], [knn], max_brute_force_pairs)
    cdist = losses.compute_cdist_loss
    yield Peer("torch.cdist", "torch", [cdist], [searches.search_cdist], max_matrix_size)
    if device == "cuda":
        compiled = losses.compute_compiled_cdist_loss
        yield Peer("torch.cdist compiled", "torch", [compiled], [], max_matrix_size)


def find_installed_peers(options: Options) -> list[Peer]:
    peers = _iterate_peers(options.device)
    return [peer for peer in peers if options.includes_peer(peer.name) and find_spec(peer.module)]


def import_peers(module_names: Iterable[str], options: Options) -> dict[str, ModuleType]:
    """Imports the selected modules that are installed, before any thread limit is set."""
    return {
        name: import_module(name)
        for name in module_names
        if options.includes_peer(package := name.partition(".")[0]) and find_spec(package)
    }
