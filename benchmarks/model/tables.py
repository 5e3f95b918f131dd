"""The model benchmarks' rows as Markdown tables."""

from math import inf
from statistics import mean, stdev

from benchmarks.harness.results import Row
from benchmarks.harness.tables import format_table, group_rows


def format_commands(rows: list[Row]) -> str:
    lines = (
        [r["command"], r["ms"] / 1e3, r["baseline_ms"] / 1e3 if "baseline_ms" in r else ""]
        for r in rows
    )
    return format_table(["", "seconds", "a script of trimesh and SciPy"], lines)


def format_compare_times(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        for clock, key in ("wall", "seconds"), ("CPU", "cpu_seconds"):
            baseline, *times = (row[f"{n}_{key}"] for n in ("baseline", "sampled", "triangles"))
            cells = (f"{seconds:.1f} ({baseline / seconds:.1f}x)" for seconds in times)
            lines.append([f"{row['pairs']} {row['predictions']}", clock, baseline, *cells])
    header = "predictions", "time", "SciPy and trimesh", "`--sampled`", "to triangles"
    return format_table(header, lines)


def format_train_step(rows: list[Row]) -> str:
    keys = "model", "recipe", "image_size", "batch", "vapgn_ms", "torch_ms", "our_ops_ms"
    times = "step, ms", "with torch's losses, ms", "our ops alone, ms"
    lines = ([row.get(key, "-") for key in keys] for row in rows)
    return format_table(["model", "recipe", "pixels", "batch", *times], lines)


def format_data_scale(rows: list[Row]) -> str:
    titles = {
        "shapes": "shapes",
        "store_mb": "store, MB",
        "prepare_seconds": "preparing, s",
        "prepare_peak_mb": "its peak, MB",
        "worker_peak_mb": "a worker's peak, MB",
        "load_peak_mb": "loading's peak, MB",
        "samples_per_second": "samples per second",
    }
    return format_table(
        [*titles.values()], ([f"{row[key]:,.0f}" for key in titles] for row in rows)
    )


def _format_mean(values: list[float], digits: int) -> str:
    return f"{mean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if values[1:] else "")


_SCORE_DIGITS = {"chamfer_l1": 4, "accuracy": 4, "completeness": 4, "f_score": 3, "iou": 3}
_SCORE_TITLES = "Chamfer-L1", "accuracy", "completeness", "F-score", "IoU"


def _format_scores(rows: list[Row]) -> list[str]:
    return [
        _format_mean([r[k] for r in rows], n) if k in rows[0] else "-"
        for k, n in _SCORE_DIGITS.items()
    ]


def format_ablation(rows: list[Row]) -> str:
    lines = (
        [name, *_format_scores(group)] for name, group in group_rows(rows, "predictor").items()
    )
    return format_table(["", *_SCORE_TITLES], lines)


def format_ablation_by_class(rows: list[Row]) -> str:
    runs = group_rows([row for row in rows if "seed" in row], "predictor")
    lines = (
        [
            name,
            *(_format_mean([row["classes"][name] for row in group], 4) for group in runs.values()),
        ]
        for name in rows[0]["classes"]
    )
    return format_table(["class", *runs], lines)


def format_recipes(rows: list[Row]) -> str:
    paper, plus = (group_rows(rows, "recipe")[name] for name in ("paper", "plus"))
    titles = {"chamfer_l1": "Chamfer-L1", "first_1024": "the same, of the first 1024 points"}
    titles |= {"random_1024": "the same, of 1024 at random", "f_score": "F-score", "iou": "IoU"}
    lines = []
    for key, title in (titles | {"steps": "steps"}).items():
        before, after = ([row[key] for row in group] for group in (paper, plus))
        change = f"{mean(after) / mean(before):.2f}x"
        change = f"{mean(after) - mean(before):+.3f}" if key == "iou" else change
        digits = 0 if key == "steps" else _SCORE_DIGITS.get(key, 4)
        lines.append([title, _format_mean(before, digits), _format_mean(after, digits), change])

    # A run is validated ten times, so these are upper bounds.
    target_error, total_seconds = (mean(row["curve"][-1][i] for row in paper) for i in (1, 0))
    times = [
        min((s for s, error in row["curve"] if error <= target_error), default=inf) for row in plus
    ]
    cells = f"{total_seconds:.0f}", f"{mean(times):.0f}", f"{mean(times) / total_seconds:.2f}x"
    lines.append(["seconds to `paper`'s final validation error", *cells])
    return format_table(["", "`paper`", "`plus`", "change"], lines)


def format_parts(rows: list[Row]) -> str:
    lines = (
        [name, *_format_scores(group), _format_mean([row["first_1024"] for row in group], 4)]
        for name, group in group_rows(rows, "variant").items()
    )
    return format_table(["", *_SCORE_TITLES, "Chamfer-L1 of the first 1024"], lines)


def format_reconstruction(rows: list[Row]) -> str:
    lines = (
        [
            r["config"]["model"],
            r["config"]["image_size"],
            round(r["seconds"] / 60),
            r["steps"],
            *_format_scores([r]),
        ]
        for r in rows
    )
    return format_table(["model", "pixels", "minutes", "steps", *_SCORE_TITLES], lines)


def format_onnx(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        for weights in "float32", "int8":
            result, name = row[weights], "{model}, {image_size} pixels".format(**row["config"])
            change = f"{result['chamfer_l1'] / row['chamfer_l1'] - 1:+.1%}"
            lines.append(
                [
                    name,
                    weights,
                    result["mb"],
                    result["ms"],
                    f"{result['largest_difference']:.0e}",
                    change,
                ]
            )
    header = "model", "weights", "MB", "ms", "largest difference from torch", "change in Chamfer-L1"
    return format_table(header, lines)


def format_shipped_scores(rows: list[Row]) -> str:
    lines = ([row["case"], *_format_scores([row])] for row in rows if "case" in row)
    return format_table(["", *_SCORE_TITLES], lines)


def format_shipped_classes(rows: list[Row]) -> str:
    lines = ([name, f"{value:.4f}"] for name, value in rows[0]["classes"].items())
    return format_table(["class", "Chamfer-L1"], lines)


def format_shipped_latency(rows: list[Row]) -> str:
    return format_table(["file", "ms"], ([r["image"], r["ms"]] for r in rows if "image" in r))
