"""The rows of benchmarks.emd as Markdown tables."""

from statistics import geometric_mean

from benchmarks.harness.results import Row
from benchmarks.harness.tables import format_table

_BATCH_TITLES = {
    "threads": "threads",
    "ms": "compute_emd, ms",
    "msn_ms": "drop-in MSN, 50 rounds, ms",
    "approxmatch_ms": "drop-in approxmatch, ms",
}


def _compute_speedup(row: Row) -> float:
    return float(min(row[key] for key in ("pot_ms", "scipy_ms") if key in row) / row["ms"])


def format_emd_speedups(rows: list[Row]) -> str:
    rows = [row for row in rows if "error" in row]
    lines = [
        [
            row["case"],
            *(row.get(key, "-") for key in ("ms", "pot_ms", "scipy_ms")),
            f"{_compute_speedup(row):.0f}x",
            f"{row['error']:.0e}",
        ]
        for row in rows
    ]
    if speedups := [_compute_speedup(row) for row in rows if row["kind"] != "zero-padded"]:
        mean = f"**{geometric_mean(speedups):.0f}x**"
        lines.append(["**geometric mean**, without padding", "", "", "", mean, ""])
    header = ["points, pair", "vapgn, ms", "POT, ms", "SciPy, ms", "speedup", "true error"]
    return format_table(header, lines) if lines else ""


def format_emd_scaling(rows: list[Row]) -> str:
    small = {row["kind"]: row["mean_ms"] for row in rows if row.get("points") == 2048}
    lines = [
        [kind, small[kind], row["mean_ms"], f"{row['mean_ms'] / small[kind]:.0f}x", row["peak_mb"]]
        for row in rows
        if row.get("points") == 16384 and (kind := row["kind"]) in small
    ]
    header = ["pair", "2048 points, ms", "16,384 points, ms", "ratio", "peak MB at 16,384"]
    return format_table(header, lines) if lines else ""


def format_emd_batches(rows: list[Row]) -> str:
    rows = [row for row in rows if "kind" not in row]
    columns = [column for column in _BATCH_TITLES if any(column in row for row in rows)]
    lines = [[row["case"], *(row.get(column, "-") for column in columns)] for row in rows]
    return format_table(["case", *(_BATCH_TITLES[c] for c in columns)], lines) if lines else ""
