"""Scores many pairs of files in parallel, and averages the scores by class."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Literal, get_args

import numpy as np
from joblib import Parallel, cpu_count, delayed

from vapgn.comparison.pair import score_pair
from vapgn.comparison.pairing import FilePair
from vapgn.config import CompareConfig
from vapgn.console import create_progress_bar, print_status
from vapgn.errors import EmptyGeometryError, UserError
from vapgn.io.clouds import read_geometry

Status = Literal["scored", "missing", "empty", "unreadable", "invalid_reference", "undefined"]
Record = dict[str, Any]

_AVERAGED_KEYS = (
    *("accuracy", "completeness", "chamfer_l1", "chamfer_l2", "hausdorff"),
    *("precision", "recall", "f_score", "normal_consistency", "emd"),
)


def score_files(
    pairs: Sequence[FilePair], config: CompareConfig, workers: int | None
) -> list[Record]:
    """Each pair's `name`, `class`, `status` and `message`, and its scores if it has any."""
    parallel = Parallel(min(workers or cpu_count(), len(pairs)), return_as="generator")
    outcomes = parallel(delayed(_score_files)(pair, config) for pair in pairs)
    records = []
    try:
        with create_progress_bar() as bar:
            tracked_pairs = bar.track(pairs, description="Comparing")
            for (status, message, scores), pair in zip(outcomes, tracked_pairs, strict=True):
                if message:
                    print_status(message if scores else f"{pair.name}, {status}: {message}")
                labels = {"name": pair.name, "class": pair.category}
                records.append(labels | {"status": status, "message": message} | scores)
    except BrokenProcessPool as error:
        raise UserError("a worker was killed, perhaps for memory; use fewer --workers") from error
    return records


def _score_files(pair: FilePair, config: CompareConfig) -> tuple[Status, str | None, Record]:
    """The status, the error or the warnings, and the scores."""
    if pair.prediction is None:
        return "missing", "it has no prediction", {}
    try:
        reference = read_geometry(pair.reference)
    except UserError as error:
        return "invalid_reference", str(error), {}
    try:
        prediction = read_geometry(pair.prediction)
    except UserError as error:
        return "empty" if isinstance(error, EmptyGeometryError) else "unreadable", str(error), {}
    try:
        scores, _ = score_pair(prediction, reference, config)
    except UserError as error:
        return "undefined", str(error), {}
    shapes = (pair.prediction, prediction), (pair.reference, reference)
    warnings = [f"{path}: {warning}" for path, shape in shapes for warning in shape.warnings]
    return "scored", "; ".join(warnings) or None, scores


def summarize_records(records: Sequence[Record]) -> dict[str, Any]:
    """The means of the scored shapes, over classes, over shapes and by class, with their counts."""
    records_by_class = defaultdict(list)
    for record in records:
        records_by_class[record["class"]].append(record)
    classes = {name: _summarize_group(records_by_class[name]) for name in sorted(records_by_class)}
    overall = _summarize_group(records)
    status_counts = Counter(record["status"] for record in records)
    return {
        "mean": overall | _average_scores([means for means in classes.values() if means["scored"]]),
        "mean_over_shapes": overall,
        "classes": classes,
        "counts": {status: status_counts[status] for status in get_args(Status)},
    }


def _summarize_group(records: Sequence[Record]) -> Record:
    scored = [record for record in records if record["status"] == "scored"]
    far_counts = [counts for record in scored if (counts := record["beyond_max_distance"])]
    return _average_scores(scored) | {
        "beyond_max_distance": np.sum(far_counts, 0).tolist() if far_counts else None,
        "scored": len(scored),
        "total": len(records),
    }


def _average_scores(records: Sequence[Record]) -> Record:
    """A mean is None unless every record has that score."""
    columns = {key: [record[key] for record in records] for key in _AVERAGED_KEYS}
    return {
        key: np.mean(values, 0).tolist() if values and None not in values else None
        for key, values in columns.items()
    }
