"""`vapgn compare` on two directories."""

import json
import os

import numpy as np
import pandas as pd
import pytest
import trimesh

from vapgn.__main__ import main
from vapgn.compare import compare
from vapgn.config import CompareConfig
from vapgn.errors import UserError
from vapgn.io.mesh_formats.ply import write_ply

REFERENCE = np.array([[0.0, 0, 0], [100, 0, 0]])
ERRORS = {"chair/1": 0.5, "chair/deep/v1.2": 1.5, "table/1": 4}


def save_points(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    (write_ply if path.suffix == ".ply" else np.save)(path, points)


@pytest.fixture
def directories(tmp_path):
    for name, error in ERRORS.items():
        save_points(tmp_path / f"a/{name}.npy", np.add(REFERENCE, [0, error, 0]))
        save_points(tmp_path / f"b/{name}.ply", REFERENCE)
    return tmp_path / "a", tmp_path / "b"


def run_compare(directories, *options):
    main(["compare", *map(str, directories), "--workers", "1", *map(str, options)])


def test_means_are_by_class_over_classes_and_over_shapes(directories, capsys):
    for name in "manifest.csv", "chair/1.png", "chair/._1.ply":
        (directories[1] / name).write_text("not a shape")
    results = compare(*directories, workers=1)
    assert {name: means["chamfer_l1"] for name, means in results["classes"].items()} == {
        "chair": 1,
        "table": 4,
    }
    assert (results["mean"]["chamfer_l1"], results["mean"]["f_score"]) == (2.5, [0.25])
    assert results["mean_over_shapes"]["chamfer_l1"] == 2
    assert results["mean"]["normal_consistency"] is None

    run_compare(directories, "--thresholds", *range(1, 9), "--max-distance", 5)
    out, err = capsys.readouterr()
    [line] = [line for line in out.splitlines() if "mean over classes" in line]
    assert line.split()[5:8:2] == ["3/3", "2.500"] and "F-score@8.0" in out and not err
    assert "beyond max distance: 0 predicted and 0 reference points" in out


def test_every_shape_without_a_score_is_listed_and_counted(directories, tmp_path, capsys):
    a, b = directories
    expected = {
        "chair/missing": "missing",
        "chair/no_bytes": "empty",
        "chair/no_points": "empty",
        "chair/no_vertices": "unreadable",
        "chair/nan": "empty",
        "lamp/junk": "unreadable",
        "lamp/far": "undefined",
        "lamp/junk_reference": "invalid_reference",
    }
    for name in expected:
        save_points(b / f"{name}.ply", REFERENCE)
    (a / "chair/no_bytes.ply").touch()
    (a / "chair/no_vertices.obj").write_text("# marching cubes found no surface\n")
    save_points(a / "chair/no_points.ply", REFERENCE[:0])
    save_points(a / "chair/nan.npy", REFERENCE * np.nan)
    save_points(a / "lamp/far.npy", REFERENCE + 1000)
    save_points(a / "lamp/junk_reference.npy", REFERENCE)
    save_points(a / "lamp/extra.npy", REFERENCE)
    for path in a / "lamp/junk.ply", b / "lamp/junk_reference.ply":
        path.write_text("junk")

    counts = "3 scored, 1 missing, 3 empty, 2 unreadable, 1 invalid_reference, 1 undefined"
    with pytest.raises(SystemExit, match=f"cover only the scored shapes: {counts}"):
        run_compare(directories, "--json", "--max-distance", 10, "--csv", tmp_path / "a.csv")
    out, err = capsys.readouterr()
    results, table = json.loads(out), pd.read_csv(tmp_path / "a.csv")
    expected = {
        f"{name}.ply": s for name, s in (expected | dict.fromkeys(ERRORS, "scored")).items()
    }
    assert {shape["name"]: shape["status"] for shape in results["shapes"]} == expected
    assert dict(zip(table["name"], table["status"], strict=True)) == expected
    assert table["chamfer_l1"].dropna().tolist() == list(ERRORS.values())
    assert all(f"{name}, {s}: " in err for name, s in expected.items() if s != "scored")
    assert results["unpaired"] == ["lamp/extra.npy"] and "lamp/extra.npy" in err
    assert results["mean"]["chamfer_l1"] == 2.5 and results["classes"]["lamp"]["accuracy"] is None

    with pytest.raises(SystemExit):
        run_compare(directories, "--max-distance", 10)
    out = capsys.readouterr().out
    assert counts in out and " 2/7 " in out and " 0/3 " in out


def test_workers_give_each_pair_the_scores_of_its_two_files(tmp_path, capsys):
    for directory, radius in ("a", 1), ("b", 1.1):
        (tmp_path / directory).mkdir()
        for index in range(3):
            trimesh.creation.icosphere(index, radius).export(tmp_path / f"{directory}/{index}.stl")
        save_points(tmp_path / f"{directory}/3.npy", np.array([[radius, 0, 0], [np.nan] * 3]))
    config = CompareConfig(samples=500, seed=3)
    results = compare(tmp_path / "a", tmp_path / "b", config, workers=2)
    assert "3.npy: dropped 1 rows" in capsys.readouterr().err
    assert list(results["classes"]) == ["."] and results["counts"]["scored"] == 4
    for shape in results["shapes"]:
        expected = compare(tmp_path / "a" / shape["name"], tmp_path / "b" / shape["name"], config)
        assert expected.items() <= (results | shape).items()


def test_names_stay_text_in_the_csv_and_the_table(directories, tmp_path, capsys):
    for directory in directories:
        for category in "=SUM(1)", "02691156", "[red]:smile:":
            save_points(directory / category / "1.npy", REFERENCE)
    run_compare(directories, "--csv", tmp_path / "a.csv")
    assert "[red]:smile:" in capsys.readouterr().out
    rows = pd.read_csv(tmp_path / "a.csv")[["name", "class"]].to_numpy().tolist()
    assert rows[:2] == [["'02691156/1.npy", "'02691156"], ["'=SUM(1)/1.npy", "'=SUM(1)"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a b/table/1.ply", "a is a directory but b/table/1.ply is not"),
        ("a empty", "empty holds no cloud or mesh"),
        ("a b/chair", "no file in a, such as chair/1.npy, has the relative path"),
        ("both b", "both has both 1.npy and 1.ply"),
        ("a b --ply out.ply", "need two files"),
        ("a b --workers 0", "--workers is 0"),
        ("a b --csv a/table/1.npy", r"ends in \.csv"),
        ("text text --csv text/1.csv", "one of the inputs"),
        ("text/1.csv text/1.csv --csv text/1.csv", "one of the inputs"),
    ],
)
def test_invalid_arguments_are_rejected(directories, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name in "empty", "text":
        (tmp_path / name).mkdir()
    (tmp_path / "text/1.csv").write_text("1,2,3\n")
    for name in "1.npy", "1.ply":
        save_points(tmp_path / "both" / name, REFERENCE)
    with pytest.raises(SystemExit, match=message):
        main(["compare", *arguments.split()])
    assert (tmp_path / "text/1.csv").read_text() == "1,2,3\n"


def test_a_killed_worker_gives_advice(directories, monkeypatch):
    monkeypatch.setattr("vapgn.comparison.batch._score_files", lambda *_: os._exit(1))
    with pytest.raises(UserError, match="use fewer --workers"):
        compare(*directories, workers=2)
