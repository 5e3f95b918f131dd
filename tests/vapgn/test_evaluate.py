"""The evaluation protocol, against SciPy."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from vapgn.__main__ import main
from vapgn.config import EvaluateConfig
from vapgn.evaluate import evaluate
from vapgn.predict import predict_points
from vapgn.training.checkpoint import load_checkpoint


def test_scores_follow_the_protocol(store, run):
    model, by_class = load_checkpoint(run)[0], {}
    for row in store.rows("train"):
        for points in predict_points(model, store.images[row]):
            truth = store.points[row].astype(float)
            to, back = KDTree(truth).query(points)[0], KDTree(points).query(truth)[0]
            precision, recall = (to <= 0.02).mean(), (back <= 0.02).mean()
            f_score = 2 * precision * recall / (precision + recall)
            scores = [(to.mean() + back.mean()) / 2, to.mean(), back.mean(), f_score]
            by_class.setdefault(store.shapes[row].category, []).append(scores)
    expected = {name: np.mean(scores, 0) for name, scores in by_class.items()}
    results = evaluate(run, store.directory, "train").summary()
    for name, scores in [*expected.items(), ("mean", np.mean(list(expected.values()), 0))]:
        actual = results["classes"].get(name, results["mean"])
        assert list(actual) == ["chamfer_l1", "accuracy", "completeness", "f_score", "iou"]
        np.testing.assert_allclose(list(actual.values())[:4], scores, atol=2e-4)


def test_the_csv_has_each_shape_at_the_given_points_and_thresholds(store, run, tmp_path, capsys):
    csv, report = tmp_path / "out/a.csv", tmp_path / "a.html"
    options = f"--points 256 --thresholds 0.05 0.1 --json --csv {csv} --report {report}"
    main(["evaluate", str(run), str(store.directory), *options.split()])
    results, table = json.loads(capsys.readouterr().out), pd.read_csv(csv, index_col="name")
    assert list(table.index) == [store.shapes[row].name for row in store.rows("test")]

    model, columns = load_checkpoint(run)[0], ["chamfer_l1", "f_score@0.05", "f_score@0.1"]
    for row in store.rows("test"):
        truth, expected = store.points[row, :256].astype(float), []
        for points in predict_points(model, store.images[row])[:, :256]:
            to, back = KDTree(truth).query(points)[0], KDTree(points).query(truth)[0]
            precision, recall = ((d[:, None] <= [0.05, 0.1]).mean(0) for d in (to, back))
            f_scores = 2 * precision * recall / (precision + recall + 1e-30)
            expected.append([(to.mean() + back.mean()) / 2, *f_scores])
        actual = table[columns].loc[store.shapes[row].name]
        np.testing.assert_allclose(actual, np.mean(expected, 0), atol=2e-3)

    means = [results["mean"][key] for key in ("chamfer_l1", "f_score", "f_score@0.1")]
    np.testing.assert_allclose(means, table.groupby("class")[columns].mean().mean())
    expected_protocol = {"predicted_points": 256, "true_points": 256, "f_score_distance": 0.05}
    assert expected_protocol.items() <= results["protocol"].items()
    assert "<th>F-score@0.05<th>F-score@0.1<th>IoU" in report.read_text("utf-8")


def test_true_points_sets_only_the_number_of_true_points(store, run):
    few, many = (
        evaluate(run, store.directory, "val", EvaluateConfig(points=64, true_points=count))
        for count in (None, 2000)
    )
    protocol = many.summary()["protocol"]
    assert (protocol["predicted_points"], protocol["true_points"]) == (64, 2000)
    assert (many.scores.metrics["accuracy"] < few.scores.metrics["accuracy"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--points 20000", "the model predicts 16,384"),
        ("--points 4096", "has 2,000 points per shape, not 4,096"),
        ("--thresholds -1", "non-negative"),
        ("--csv scores.xlsx", r"ends in \.csv"),
    ],
)
def test_an_invalid_option_is_rejected(store, run, options, message):
    with pytest.raises(SystemExit, match=message):
        main(["evaluate", str(run), str(store.directory), *options.split()])
