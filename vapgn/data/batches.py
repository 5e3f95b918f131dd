"""Batches of tensors from a store."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vapgn.data.store import Sample, Store
from vapgn.devices import to_device

# Each batch is read on its own thread, to hide disk latency. File reads release the GIL, and a
# DataLoader's worker processes would take four times the CPU time to hand the same batches over.
_PREFETCH_COUNT = 3


class Batch(NamedTuple):
    images: Tensor  # (B, size, size, 3) uint8
    points: Tensor  # (B, points, 3) float16
    voxels: Tensor  # (B, GRID, GRID, GRID) bool
    cameras: Tensor  # (B, 2 or 3) float32


def prefetch_batches(
    reads: Iterable[Callable[[], Sample]], device: torch.device
) -> Iterator[Batch]:
    def to_batch(future: Future[Sample]) -> Batch:
        return Batch(*(to_device(array, device) for array in future.result()))

    with ThreadPoolExecutor(_PREFETCH_COUNT) as pool:
        pending: deque[Future[Sample]] = deque()
        for read in reads:
            pending.append(pool.submit(read))
            if len(pending) > _PREFETCH_COUNT:
                yield to_batch(pending.popleft())
        yield from map(to_batch, pending)


def iterate_training_batches(
    store: Store,
    rows: np.ndarray,
    batch_size: int,
    point_count: int,
    seed: int,
    device: torch.device,
    first_step: int = 0,
    shard: slice = slice(None),
) -> Iterator[Batch]:
    """Endless shuffled epochs over the images of `rows`. Only `seed` and the step decide a batch.

    `shard` selects this process's samples from each batch.
    """
    view_count, point_count = store.config.views, min(point_count, store.config.points)
    image_count = len(rows) * view_count

    def iterate_reads() -> Iterator[Callable[[], Sample]]:
        first_epoch, offset = divmod(first_step * batch_size, image_count)
        permutations = (
            np.random.default_rng([seed, 0, epoch]).permutation(image_count)
            for epoch in count(first_epoch)
        )
        queue = next(permutations)[offset:]
        for step in count(first_step):
            while len(queue) < batch_size:
                queue = np.concatenate([queue, next(permutations)])
            shape_indices, views = np.divmod(queue[:batch_size][shard], view_count)
            queue = queue[batch_size:]
            rng = np.random.default_rng([seed, 1, step])
            starts = rng.integers(store.config.points - point_count + 1, size=batch_size)[shard]
            yield partial(store.read, rows[shape_indices], views, starts, point_count)

    return prefetch_batches(iterate_reads(), device)
