"""Results as tables on standard output, and as rows for a spreadsheet."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from vapgn.config import RELATIVE_THRESHOLD

_TITLES = {
    "chamfer_l1": "Chamfer-L1",
    "emd": "EMD",
    "f_score": "F-score",
    "iou": "IoU",
    "normal_consistency": "normals",
}
_CLASS_COLUMNS = "chamfer_l1", "accuracy", "completeness", "f_score", "normal_consistency", "emd"
_KEYS_BY_THRESHOLD = "precision", "recall", "f_score", "thresholds"
_UNLIMITED_WIDTH = 10_000  # rich would truncate the numbers of a table wider than its console


def _print_plain(*renderables: object) -> None:
    console = Console(markup=False, emoji=False, highlight=False, width=_UNLIMITED_WIDTH)
    console.print(*renderables, sep="\n")


def _format_title(key: str) -> str:
    name, separator, threshold = key.partition("@")
    return _TITLES.get(name, name) + separator + threshold


def get_evaluation_titles(results: dict[str, Any]) -> list[str]:
    keys = {"f_score": f"f_score@{results['protocol']['f_score_distance']}"}
    return [_format_title(keys.get(key, key)) for key in results["mean"]]


def print_evaluation(results: dict[str, Any]) -> None:
    table = Table("class")
    for title in get_evaluation_titles(results):
        table.add_column(title, justify="right")
    for name, metrics in [*results["classes"].items(), ("mean", results["mean"])]:
        if metrics is results["mean"]:
            table.add_section()
        table.add_row(name, *("-" if v is None else f"{v:.4f}" for v in metrics.values()))
    protocol = [f"{k.replace('_', ' ')}: {v}" for k, v in results["protocol"].items() if v]
    _print_plain(table, "; ".join(protocol))


def print_comparison(results: dict[str, Any]) -> None:
    table = Table(show_header=False)
    for name, value in results.items():
        if value is not None and name not in ("version", "settings"):
            values = value if isinstance(value, list) else [value]
            table.add_row(name, *(f"{v:.7g}" if isinstance(v, float) else str(v) for v in values))
    _print_plain(table, _describe_protocol(results["settings"]))


def print_class_means(results: dict[str, Any]) -> None:
    thresholds, classes = results["settings"]["thresholds"], results["classes"]
    overall = flatten_scores(results["mean"], thresholds)
    keys = [
        key
        for name in _CLASS_COLUMNS
        for key, value in overall.items()
        if key.partition("@")[0] == name and value is not None
    ]
    table = Table("class")
    for title in "shapes", *map(_format_title, keys):
        table.add_column(title, justify="right")

    def add_row(name: str, means: dict[str, Any]) -> None:
        scores = flatten_scores(means, thresholds)
        cells = ("-" if scores.get(key) is None else f"{scores[key]:#.4g}" for key in keys)
        table.add_row(name, f"{means['scored']}/{means['total']}", *cells)

    if len(classes) > 1:
        for name, means in classes.items():
            add_row(name, means)
        table.add_section()
        add_row("mean over classes", results["mean"])
    add_row("mean over shapes", results["mean_over_shapes"])
    notes = [f"shapes: {format_counts(results)}", _describe_protocol(results["settings"])]
    if counts := results["mean"]["beyond_max_distance"]:
        notes.append(
            "beyond max distance: {:,} predicted and {:,} reference points".format(*counts)
        )
    _print_plain(table, *notes)


def format_counts(results: dict[str, Any]) -> str:
    return ", ".join(f"{count} {status}" for status, count in results["counts"].items() if count)


def _describe_protocol(settings: dict[str, Any]) -> str:
    size = "the longest side of the reference's bounding box"
    parts = [
        f"unit: {size}" if settings["normalize"] else "unit: that of the files",
        f"distances to a mesh: to its {'samples' if settings['sampled'] else 'triangles'}",
    ]
    if not settings["thresholds"]:
        parts.append(f"threshold: {RELATIVE_THRESHOLD:.0%} of {size}")
    return "\n".join(parts)


def flatten_scores(record: dict[str, Any], thresholds: Sequence[float] | None) -> dict[str, Any]:
    """Gives each item of a comparison's lists a key, such as `f_score@0.1` or `points_a`."""
    threshold_suffixes = [f"@{t}" for t in thresholds or ()] or [f"@{RELATIVE_THRESHOLD:.0%}"]
    columns: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, list):
            suffixes = threshold_suffixes if key in _KEYS_BY_THRESHOLD else ["_a", "_b"]
            columns |= {key + suffix: item for suffix, item in zip(suffixes, value, strict=True)}
        else:
            columns[key] = value
    return columns
