"""Generates docs/api.md from the docstrings. Run it as `python -m docs.generate_api`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import vapgn_ops as ops

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Generated from the docstrings by `python -m docs.generate_api`. The examples assume `import torch`
and `import vapgn_ops as ops`. Lengths may be a tensor, a NumPy array or a list. [The ops](ops.md)
has the rules for dtypes, ties, NaN and devices.
"""
TABLE_HEADINGS = {"Args": "argument", "Attributes": "field"}


def list_public_objects() -> Iterator[tuple[str, Any]]:
    """Yields the functions, and then the classes and submodules, under their names in `ops`."""
    for name in sorted(ops.__all__, key=lambda name: not inspect.isfunction(getattr(ops, name))):
        value = getattr(ops, name)
        if not inspect.ismodule(value):
            yield name, value
        if inspect.ismodule(value) or inspect.isclass(value):
            module_name = getattr(value, "__module__", value.__name__)
            for member_name, member in vars(value).items():
                is_public = callable(member) and not member_name.startswith("_")
                if is_public and member.__module__ == module_name:
                    yield f"{name}.{member_name}", member


def parse_docstring(value: Any) -> tuple[str, dict[str, str]]:
    """Returns the description, and the dedented text of each section by its title."""
    description, *parts = re.split(r"^(\w+):\n", inspect.getdoc(value) or "", flags=re.MULTILINE)
    bodies = [textwrap.dedent(body).strip() for body in parts[1::2]]
    return description.strip(), dict(zip(parts[::2], bodies, strict=True))


def parse_entries(section: str) -> dict[str, str]:
    """Parses `name: text` lines, where an indented line continues the text."""
    return dict(re.findall(r"^(\w+): (.*)", re.sub(r"\n +", " ", section), re.MULTILINE))


def list_parameters(value: Any) -> list[inspect.Parameter]:
    parameters = inspect.signature(value).parameters.values()
    return [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]


def format_entry(name: str, value: Any) -> str:
    description, sections = parse_docstring(value)
    call = f"{name}{inspect.Signature(list_parameters(value))}".replace("'", '"')
    signature = textwrap.fill(call, 100, subsequent_indent="    ")
    blocks = [f"## `{name}`", f"```text\n{signature}\n```", description]
    for title, body in sections.items():
        if title in TABLE_HEADINGS:
            rows = [f"| `{entry}` | {text} |" for entry, text in parse_entries(body).items()]
            blocks.append("\n".join([f"| {TABLE_HEADINGS[title]} | meaning |", "|---|---|", *rows]))
        elif title == "Example":
            blocks.append(f"```pycon\n{body}\n```")
        else:
            blocks.append(f"**{title}:** {body}")
    return "\n\n".join(blocks) + "\n"


def generate_page() -> str:
    return "\n".join([INTRODUCTION, *(format_entry(*item) for item in list_public_objects())])


if __name__ == "__main__":
    PAGE.write_text(generate_page(), "utf-8")
