"""The docs' examples run, their links resolve, and their tables match the saved results."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
import torch

import vapgn_ops
from benchmarks.report import fill_tables
from docs import generate_api

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *ROOT.glob("vapgn/weights/*.md"),
]
PUBLIC_OBJECTS = dict(generate_api.list_public_objects())
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("page", ["README.md", "docs/ops.md"])
def test_python_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_the_api_reference_is_current():
    actual = generate_api.PAGE.read_text("utf-8")
    assert actual == generate_api.generate_page(), "run python -m docs.generate_api"


@pytest.mark.parametrize(("name", "value"), PUBLIC_OBJECTS.items(), ids=PUBLIC_OBJECTS)
def test_a_docstring_gives_each_argument_and_a_correct_example(name, value):
    description, sections = generate_api.parse_docstring(value)
    is_result_type = hasattr(value, "_fields")
    documented = generate_api.parse_entries(sections["Attributes" if is_result_type else "Args"])
    assert description
    assert list(documented) == [p.name for p in generate_api.list_parameters(value)]
    assert ("Returns" in sections) == inspect.isfunction(value)
    if not is_result_type:
        names = {"torch": torch, "ops": vapgn_ops}
        example = doctest.DocTestParser().get_doctest(sections["Example"], names, name, None, 0)
        failed_count, attempted_count = doctest.DocTestRunner(verbose=False).run(example)
        assert failed_count == 0 < attempted_count


@every_page
def test_tables_are_current(page):
    assert fill_tables(page.read_text("utf-8")) == page.read_text("utf-8")


@every_page
def test_links_resolve(page):
    for file, anchor in re.findall(
        r"(?<!\[)\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_each_conventions_native_call_gives_its_value():
    x = torch.tensor([[1.0, 0, 0], [1, 0, 12]])
    y = torch.tensor([[4.0, 4, 0], [1, 0, 14], [1, 6, 20]])
    rows = re.findall(
        r"\| ([\d.]+) \| `(.*)` \|", (ROOT / "docs/which-chamfer.md").read_text("utf-8")
    )
    assert len(rows) == 10
    for value, call in rows:
        assert eval(call, vars(vapgn_ops) | {"x": x, "y": y}) == pytest.approx(
            float(value), abs=1e-4
        )
