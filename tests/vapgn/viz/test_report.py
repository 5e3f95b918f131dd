"""The HTML report."""

import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np

from tests.vapgn.conftest import PREPARE_CONFIG
from vapgn.data.prepare import prepare
from vapgn.evaluate import evaluate
from vapgn.scores import Scores
from vapgn.viz.report import find_median_images, find_worst_images, write_report


class PageParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_is_self_contained_and_escapes_names(meshes, run, tmp_path):
    category, file = "<i>chaise & $x_$ é", '"><img src=x onerror=a()>{{7}}.ply'
    (tmp_path / "source" / category).mkdir(parents=True)
    shutil.copy(meshes / "chair/000.ply", tmp_path / "source" / category / file)
    store = prepare(
        tmp_path / "source", tmp_path / "data", replace(PREPARE_CONFIG, split=(0, 0, 1)), 1
    )
    evaluation = evaluate(run, store.directory)
    write_report(evaluation, run, tmp_path / "report.html")

    page = PageParser(tmp_path / "report.html")
    assert category in page.texts and any(f"{category}/{file}" in text for text in page.texts)
    assert all(f"{value:.4f}" in page.texts for value in evaluation.summary()["mean"].values())
    assert not {"i", "script", "link"} & {tag for tag, _ in page.tags}
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert len(images) == 3
    assert all(set(i) == {"src", "alt"} and i["src"].startswith("data:image/png") for i in images)


def test_median_and_worst_images_are_selected_by_chamfer_l1():
    errors = np.array([1, 9, 8, 3, 2, 4, 7, 5, 6], float)
    categories = np.array([*"aaaaaa", *"bbb"])
    scores = Scores(np.arange(9) // 3, np.arange(9) % 3, categories, {"chamfer_l1": errors})
    assert errors[find_median_images(scores)].tolist() == [4, 6]
    assert errors[find_worst_images(scores)].tolist() == [9, 7, 4]
