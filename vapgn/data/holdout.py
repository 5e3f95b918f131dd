"""Which shapes a run trains on, and which remain to validate and test it."""

import numpy as np

from vapgn.config import SPLITS, Split
from vapgn.data.identity import match_identities
from vapgn.data.store import Store
from vapgn.errors import UserError


def select_rows(store: Store, split: Split, fingerprint: str) -> np.ndarray:
    """The rows of `split` in the version of `store` that has `fingerprint`."""
    rows = store.rows(split)
    return rows[rows < store.versions[fingerprint]]


def select_training_rows(store: Store, fingerprint: str) -> np.ndarray:
    """The train split. If the seed left it empty, the shapes that it put in val, or else test."""
    for split in SPLITS:
        rows = select_rows(store, split, fingerprint)
        rows = rows if split == "train" else rows[np.isin(rows, store.seeded_rows)]
        if len(rows):
            return rows
    raise UserError(f"{store.directory} has no train shapes")


def find_trained_shapes(
    store: Store, fingerprint: str, recorded: list[list[float]] | None
) -> list[list[float]] | None:
    """A run's `recorded` identities or, if it has none, those that `store` shows it trained on."""
    if recorded is None and fingerprint in store.versions:
        return list(store.read_identities(select_training_rows(store, fingerprint)).tolist())
    return recorded


def exclude_trained_rows(
    store: Store, rows: np.ndarray, trained_shapes: list[list[float]]
) -> np.ndarray:
    """`rows` without the shapes whose identities are in `trained_shapes`, or copies of them."""
    return rows[~match_identities(store.read_identities(rows), np.array(trained_shapes))]
