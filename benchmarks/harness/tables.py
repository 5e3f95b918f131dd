"""Markdown tables of result rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.harness.results import Row


def format_table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    cells = [[format_cell(value) for value in line] for line in lines]
    rule = ["--:" if i and cell[:1].isdigit() else "---" for i, cell in enumerate(cells[0])]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *cells])


def format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return str(value)


def group_rows(rows: list[Row], *keys: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys)].append(row)
    return dict(groups)
