"""The commands, as a user types them."""

import json
import math
import shlex
from importlib import metadata

import pytest
import trimesh
from PIL import Image

from tests.vapgn.conftest import TRAIN_CONFIG
from vapgn.__main__ import main
from vapgn.demo import demo


def run_vapgn(command):
    main(shlex.split(command))


def test_from_meshes_to_a_prediction(meshes, store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_vapgn(f"prepare '{meshes}' 'my data' --views 1 --image-size 32 --points 500 --workers 1")
    run_vapgn(
        "train 'my data' --out run --model mobile --image-size 32 --minutes 0.001 --no-pretrained"
    )
    assert capsys.readouterr().out == ""
    run_vapgn("evaluate run 'my data' --json")
    results = json.loads(capsys.readouterr().out)
    assert (
        list(results) == ["mean", "classes", "protocol"] and results["protocol"]["split"] == "test"
    )

    assert (tmp_path / "run/report-test.html").exists()

    Image.fromarray(store.images[0, 0]).save("view.png")
    Image.fromarray(store.images[9, 0]).save("view.JPG")
    original = (tmp_path / "view.png").read_bytes()
    run_vapgn("predict run view.png view.JPG --out .")
    assert capsys.readouterr().out.split() == ["view-2.ply", "view-3.ply"]
    assert (tmp_path / "view.png").read_bytes() == original
    assert trimesh.load("view-2.ply").vertices.shape == (16384, 3)
    assert Image.open("view-3.png").width > 500


def test_version_prints_the_installed_version(capsys):
    run_vapgn("--version")
    assert capsys.readouterr().out == f"vapgn {metadata.version('vapgn')}\n"


def test_json_output_has_null_for_values_that_are_not_finite(monkeypatch, capsys):
    results = {"a": math.inf, "b": [0.1, -math.inf, {"c": math.nan}], "NaN": "Infinity"}
    monkeypatch.setattr("vapgn.compare.compare", lambda *_, **__: results)
    run_vapgn("compare a.ply b.ply --json")
    expected = {"a": None, "b": [0.1, None, {"c": None}], "NaN": "Infinity"}
    assert json.loads(capsys.readouterr().out) == expected


def test_an_unreadable_photo_does_not_block_the_others(store, run, tmp_path):
    (tmp_path / "a.jpg").write_text("junk")
    Image.fromarray(store.images[0, 0]).save(tmp_path / "b.png")
    with pytest.raises(SystemExit, match=r"a\.jpg cannot be read.*1 other"):
        run_vapgn(f"predict '{run}' '{tmp_path}' --out '{tmp_path}/out'")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["b.ply", "b.png"]


def test_the_demo_outputs_a_table_and_a_plot(tmp_path, capsys):
    plot_path = demo(tmp_path, shapes_each=3, training=TRAIN_CONFIG)
    output, status = capsys.readouterr()
    assert "Chamfer-L1" in output and status.index("shipped model") < status.index("is trained")
    assert trimesh.load(tmp_path / "shipped/example.ply").vertices.shape == (16384, 3)
    assert Image.open(plot_path).height > 500


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("prepare nowhere data", "nowhere is not a directory"),
        ("prepare . data", "holds no mesh"),
        ("train . --out run", "not prepared data"),
        ("train {data} --out run --steps 0", "--steps is 0"),
        ("train {data} --out run --steps 5 --minutes 5", "not both"),
        ("evaluate . {data}", "not a training run"),
        ("predict {run} missing.png --out out", "missing.png cannot be read"),
        ("predict {run} --out out", "at least one image"),
        ("generate out --count 0", "--count is 0"),
        ("demo --out {data}", "not empty"),
    ],
)
def test_a_user_error_prints_one_line(command, message, store, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=f"^vapgn: .*{message}.*$"):
        run_vapgn(command.format(data=store.directory, run=run))
    assert not list(tmp_path.iterdir())
