"""The op benchmarks' rows as Markdown tables.

Rows from a CPU have a "threads" column and are shown in milliseconds. Rows from a GPU have none,
and are shown in microseconds.
"""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.harness.results import Row
from benchmarks.harness.tables import format_cell, format_table, group_rows

PASS_TITLES = {
    "forward_ms": "forward",
    "with_backward_ms": "with backward",
    "with_backward_one_thread_ms": "with backward, one host thread",
    "device_forward_ms": "device, forward",
    "device_with_backward_ms": "device, with backward",
}
ALGORITHM_TITLES = {
    "automatic_ms": "automatic",
    "brute_force_ms": "brute force",
    "tree_ms": "tree",
    "backward_ms": "backward",
}


def _get_unit(rows: Sequence[Row]) -> str:
    return "ms" if "threads" in rows[0] else "µs"


def _format_time(row: Row, column: str) -> str:
    return format_cell(row[column] * (1 if "threads" in row else 1e3)) if column in row else "-"


def _find_columns(rows: Sequence[Row], candidates: Sequence[str] | dict[str, str]) -> list[str]:
    return [column for column in candidates if any(column in row for row in rows)]


def _group_by_run(rows: list[Row]) -> tuple[list[str], list[list[Row]]]:
    """The columns that identify a run, and each run's rows, of which vapgn's is the first."""
    keys = _find_columns(rows, ["case", "threads"])
    return keys, list(group_rows(rows, *keys).values())


def find_fastest_peer(run: list[Row], column: str) -> Row | None:
    """A peer whose loss was wrong is not ranked."""
    return min((row for row in run[1:] if row["agrees"]), key=lambda r: r[column], default=None)


def compute_speedup(run: list[Row], column: str) -> float | None:
    peer = find_fastest_peer(run, column)
    return float(peer[column] / run[0][column]) if peer else None


def _format_speedup(run: list[Row], column: str) -> str:
    speedup = compute_speedup(run, column)
    return f"{speedup:.1f}x" if speedup else "-"


def _format_mean_speedup(rows: list[Row], column: str) -> str:
    """The geometric mean over the ordinary cases that some peer ran."""
    runs = group_rows([row for row in rows if row["kind"] == "ordinary"], "case").values()
    speedups = [speedup for run in runs if (speedup := compute_speedup(run, column))]
    return f"**{geometric_mean(speedups):.1f}x**" if speedups else "-"


def _get_fastest_peer_name(run: list[Row]) -> str:
    peer = find_fastest_peer(run, "forward_ms")
    return peer["peer"] if peer else "-"


def format_chamfer_speedups(rows: list[Row]) -> str:
    """For a CPU: the speedup over the fastest peer, for each thread count."""
    columns, rows_by_threads = _find_columns(rows, PASS_TITLES), group_rows(rows, "threads")
    lines = []
    for (case, kind), case_rows in group_rows(rows, "case", "kind").items():
        runs = list(group_rows(case_rows, "threads").values())
        times = " / ".join(_format_time(run[0], "forward_ms") for run in runs)
        speedups = (_format_speedup(run, column) for run in runs for column in columns)
        lines.append([case, kind, times, _get_fastest_peer_name(runs[0]), *speedups])
    means = (_format_mean_speedup(group, c) for group in rows_by_threads.values() for c in columns)
    lines.append(["**geometric mean**", "ordinary", "", "", *means])
    time_title = f"vapgn, ms, on {' / '.join(map(str, rows_by_threads))} threads"
    titles = (f"{PASS_TITLES[column]}, {count}" for count in rows_by_threads for column in columns)
    return format_table(["case", "kind", time_title, "fastest peer", *titles], lines)


def format_gpu_chamfer_speedups(rows: list[Row]) -> str:
    """For a GPU: vapgn's eager times, each with its speedup over the fastest peer."""
    columns = _find_columns(rows, PASS_TITLES)
    lines = [
        [
            case,
            kind,
            _get_fastest_peer_name(run),
            *(f"{_format_time(run[0], c)} ({_format_speedup(run, c)})" for c in columns),
        ]
        for (case, kind), run in group_rows(rows, "case", "kind").items()
    ]
    means = (_format_mean_speedup(rows, column) for column in columns)
    lines.append(["**geometric mean**", "ordinary", "", *means])
    titles = (f"{PASS_TITLES[column]}, {_get_unit(rows)}" for column in columns)
    return format_table(["case", "kind", "fastest peer, forward", *titles], lines)


def format_chamfer_peers(rows: list[Row]) -> str:
    """Every peer's forward / with-backward time and peak megabytes, at the first thread count."""

    def format_row(row: Row) -> str:
        times = " / ".join(_format_time(row, c) for c in ("forward_ms", "with_backward_ms"))
        return f"{times} ({row['peak_mb']:,.0f}){'' if row['agrees'] else ' wrong'}"

    rows = [row for row in rows if row.get("threads") == rows[0].get("threads")]
    peers, cells = group_rows(rows, "peer"), {(r["case"], r["peer"]): format_row(r) for r in rows}
    lines = ([c, *(cells.get((c, peer), "-") for peer in peers)] for c in group_rows(rows, "case"))
    return format_table(["case", *peers], lines)


def format_scaling(rows: list[Row]) -> str:
    vapgn_rows = {key: run[0] for key, run in group_rows(rows, "case", "threads").items()}

    def format_ratio(numerator: tuple[str, int], denominator: tuple[str, int]) -> str:
        return f"{vapgn_rows[numerator]['forward_ms'] / vapgn_rows[denominator]['forward_ms']:.2f}x"

    largest = vapgn_rows["10M", 1]
    bytes_per_point = 1e6 * largest["peak_mb"] / largest["points"]
    lines = [
        ["time from 1M to 10M points, on 1 thread", format_ratio(("10M", 1), ("1M", 1))],
        ["the same on 2 threads", format_ratio(("10M", 2), ("1M", 2))],
        ["speed of 2 threads against 1, at 1M", format_ratio(("1M", 1), ("1M", 2))],
        ["peak bytes per point at 10M, gradient included", bytes_per_point],
    ]
    return format_table(["", "measured"], lines)


def format_algorithm_times(rows: list[Row]) -> str:
    keys, columns = _find_columns(rows, ["case", "threads"]), _find_columns(rows, ALGORITHM_TITLES)
    lines = ([*(r[key] for key in keys), *(_format_time(r, c) for c in columns)] for r in rows)
    return format_table(
        [*keys, *(f"{ALGORITHM_TITLES[c]}, {_get_unit(rows)}" for c in columns)], lines
    )


def format_baselines(rows: list[Row]) -> str:
    """vapgn's time with its speedup over the fastest baseline, for each size or thread count."""

    def format_row(row: Row) -> str:
        if "baseline" not in row:
            return _format_time(row, "ms")
        speedup = row["baseline_ms"] / row["ms"]
        return f"{_format_time(row, 'ms')} ({speedup:.{1 + (speedup < 2)}f}x {row['baseline']})"

    def format_title(row: Row) -> str:
        thread_counts = f"threads = {row['threads']}" if "threads" in row else "eager"
        return f"{row.get('size', thread_counts)}, {_get_unit(rows)}"

    rows_by_case = group_rows(rows, "case")
    lines = ([case, *map(format_row, case_rows)] for case, case_rows in rows_by_case.items())
    return format_table(["case", *map(format_title, rows_by_case[rows[0]["case"]])], lines)


def format_point_mesh_times(rows: list[Row]) -> str:
    """Each peer's time in milliseconds, and vapgn's speedup over the fastest."""
    columns = dict.fromkeys(key for row in rows for key in row if key.endswith("_ms"))
    peers = [column.removesuffix("_ms") for column in columns if column != "baseline_ms"]
    lines = [
        [
            row["case"],
            f"{row['faces']:,}",
            row["ms"],
            *(row.get(f"{peer}_ms", "") for peer in peers),
            f"{row['baseline_ms'] / row['ms']:.1f}x" if "baseline" in row else "",
        ]
        for row in rows
    ]
    return format_table(["case", "faces", "vapgn, ms", *peers, "speedup"], lines)


def format_voxel_times(rows: list[Row]) -> str:
    """Each peer's time, with its ratio to vapgn's."""
    keys, runs = _group_by_run(rows)
    lines = [
        [
            *(vapgn[key] for key in keys),
            PASS_TITLES[column],
            _format_time(vapgn, column),
            *(f"{_format_time(p, column)} ({p[column] / vapgn[column]:.1f}x)" for p in peers),
        ]
        for vapgn, *peers in runs
        for column in _find_columns([vapgn], PASS_TITLES)
    ]
    return format_table(
        [*keys, "pass", *(f"{row['peer']}, {_get_unit(rows)}" for row in runs[0])], lines
    )


def format_call_costs(rows: list[Row]) -> str:
    """vapgn's microseconds, with their ratio to the baseline's."""

    def format_cost(vapgn: Row, baseline: Row, column: str) -> str:
        if column not in vapgn:
            return "-"
        return f"{format_cell(1e3 * vapgn[column])} ({vapgn[column] / baseline[column]:.2f}x)"

    (keys, runs), columns = _group_by_run(rows), _find_columns(rows, PASS_TITLES)
    lines = (
        [*(vapgn[key] for key in keys), *(format_cost(vapgn, baseline, c) for c in columns)]
        for vapgn, baseline in runs
    )
    return format_table([*keys, *(f"{PASS_TITLES[column]}, µs" for column in columns)], lines)


def format_emulated_work(rows: list[Row]) -> str:
    lines = ([f"{row['clouds']} x {row['points']:,}", row["evaluations"]] for row in rows)
    return format_table(["clouds x points", "distances per query"], lines)
