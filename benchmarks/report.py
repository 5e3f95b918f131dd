"""Fills the docs' tables and draws the README's plot from the results, or prints a directory's.

A table goes between `<!-- FUNCTION from FILE -->` and `<!-- end -->`. FUNCTION is in one of
TABLE_MODULES, and FILE.json is in benchmarks/results.
"""

import argparse
import json
import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import emd_tables, op_tables, tables
from benchmarks.harness.results import load_results
from benchmarks.model import tables as model_tables

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
MODEL_CARD = DOCS_DIRECTORY.parent / "vapgn/weights/MODEL_CARD.md"
TABLE_MODULES = emd_tables, op_tables, model_tables
TABLES_BY_BENCHMARK = {
    "search_algorithms": [op_tables.format_algorithm_times],
    "chamfer": [op_tables.format_chamfer_peers],
    "emd": [
        emd_tables.format_emd_speedups,
        emd_tables.format_emd_scaling,
        emd_tables.format_emd_batches,
    ],
    "voxel_bce": [op_tables.format_voxel_times],
    "voxel_iou": [op_tables.format_voxel_times],
    "farthest_points": [op_tables.format_baselines],
    "ball_query": [op_tables.format_baselines],
    "point_mesh": [op_tables.format_point_mesh_times],
    "call_cost": [op_tables.format_call_costs],
    **{
        name: [op_tables.format_baselines]
        for name in ("knn", "point_index", "pairwise_chamfer", "compat", "input_variants")
    },
}
_TABLE_BLOCK = re.compile(r"(<!-- (\w+) from (\w+)-(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill_tables(page: str) -> str:
    def fill_block(match: re.Match[str]) -> str:
        opening, function_name, benchmark, device, closing = match.groups()
        [module] = [module for module in TABLE_MODULES if hasattr(module, function_name)]
        rows = load_results(benchmark, device)["rows"]
        return f"{opening}\n{getattr(module, function_name)(rows)}\n\n{closing}"

    return _TABLE_BLOCK.sub(fill_block, page)


def print_tables(directory: Path) -> None:
    for path in sorted(directory.glob("*.json")):
        benchmark, _, device = path.stem.partition("-")
        formatters = TABLES_BY_BENCHMARK.get(benchmark, [])
        if benchmark == "chamfer":
            gpu, cpu = op_tables.format_gpu_chamfer_speedups, op_tables.format_chamfer_speedups
            formatters = [gpu if device == "cuda" else cpu, *formatters]
        rows = json.loads(path.read_text())["rows"]
        for formatter in formatters if rows else ():
            print(f"<!-- {formatter.__name__} from {path.stem} -->\n\n{formatter(rows)}\n")


def draw_speedups(path: Path) -> None:
    data = load_results("chamfer", "avx512")
    rows = [r for r in data["rows"] if r["threads"] == 1 and r["kind"] in ("ordinary", "scaling")]
    column, speedups, labels = "with_backward_ms", {}, []
    for case, run in tables.group_rows(rows, "case").items():
        if peer := op_tables.find_fastest_peer(run, column):
            speedups[case] = peer[column] / run[0][column]
            labels.append(f"{speedups[case]:.1f}x {peer['peer']}")
    figure = Figure((8, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([*speedups], [*speedups.values()], color="#2b6cb0")
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="white", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.2, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("times the speed of the fastest peer")
    hardware = "{cpu}, {simd}, one thread".format(**data["hardware"])
    axes.set_title(f"Exact Chamfer loss with backward, on a CPU\n{hardware}", fontsize=10)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--print", type=Path, metavar="DIRECTORY", help="only print its op tables")
    if directory := parser.parse_args().print:
        print_tables(directory)
        return
    for page in *DOCS_DIRECTORY.glob("*.md"), MODEL_CARD:
        page.write_text(fill_tables(page.read_text("utf-8")), "utf-8")
    draw_speedups(DOCS_DIRECTORY / "speed.png")


if __name__ == "__main__":
    main()
