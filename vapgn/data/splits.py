"""Seeded splits, for shapes whose data set gives none."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from vapgn.config import SPLITS, PrepareConfig, Split
from vapgn.data.identity import find_duplicate_pairs, quantize_descriptor

DEFAULT_RATIOS = 70, 10, 20


def assign_splits(
    splits: Sequence[Split | None],
    candidates: Mapping[int, tuple[Split, ...]],
    descriptors: np.ndarray,
    groups: Mapping[int, str],
    config: PrepareConfig,
) -> dict[int, Split]:
    """Chooses a split for each row in `candidates`, among the splits listed for that row.

    The choice is a hash of the seed and the row's group or, without one, its geometry. Rows that
    share a geometry or a group get one split: that of any among them that has one in `splits`.
    """
    components = _connect_rows(descriptors, groups)
    assigned: dict[int, Split] = {}
    for rows in components.subsets():
        taken = {splits[row] for row in rows}
        for row in sorted(rows & candidates.keys(), key=lambda row: len(candidates[row])):
            # `candidates` lists train first, so a copy of a training shape is never held out.
            split = next((split for split in candidates[row] if split in taken), None)
            if split is None:
                keys = [groups[member] for member in rows if member in groups]
                keys = keys or [quantize_descriptor(descriptors[member]) for member in rows]
                split = _hash_to_split(min(keys), candidates[row], config)
            assigned[row] = split
            taken.add(split)
    return assigned


def _connect_rows(descriptors: np.ndarray, groups: Mapping[int, str]) -> DisjointSet:
    components = DisjointSet(range(len(descriptors)))
    for first, second in find_duplicate_pairs(descriptors).tolist():
        components.merge(first, second)
    first_rows: dict[str, int] = {}
    for row, group in groups.items():
        components.merge(row, first_rows.setdefault(group, row))
    return components


def _hash_to_split(key: str, candidates: tuple[Split, ...], config: PrepareConfig) -> Split:
    ratios = dict(zip(SPLITS, config.split or DEFAULT_RATIOS, strict=True))
    bounds = np.cumsum([ratios[split] for split in candidates])
    digest = hashlib.sha256(f"{config.seed} {key}".encode()).digest()
    fraction = int.from_bytes(digest[:6], "big") / 2**48
    return candidates[np.searchsorted(bounds, fraction * bounds[-1], "right")]
