"""The scripts that compare trainings, and their baselines."""

import json

import numpy as np
from PIL import Image

from benchmarks.model import ablation, baselines, parts, recipes, shipped, train_shipped, voxel_task
from tests.vapgn.conftest import TRAIN_CONFIG
from vapgn import load_model
from vapgn.io.mesh_files import load_mesh
from vapgn.scores import compute_scores
from vapgn.training.metrics_log import read_metrics


def test_every_weight_trains_for_equal_steps_beside_the_baselines(store, tmp_path, capsys):
    options = "--steps 1 --seeds 1 --image-size 32 --batch-size 2 --no-pretrained"
    ablation.main([str(store.directory), str(tmp_path), "--out", str(tmp_path), *options.split()])
    rows = json.loads(next(tmp_path.glob("ablation-*.json")).read_text())["rows"]
    assert [row["predictor"] for row in rows[:3]] == ["w = 0", "w = 10", "w = 20"]
    assert ["iou" in row for row in rows] == [False] + [True] * 5
    assert "| retrieval |" in capsys.readouterr().out


def test_both_recipes_train_for_equal_time_and_are_scored_at_equal_points(store, tmp_path, capsys):
    options = "--minutes 0.001 --seeds 1 --image-size 32 --no-pretrained --split val"
    options += f" --picture {tmp_path / 'shapes.png'}"
    recipes.main([str(store.directory), str(tmp_path), "--out", str(tmp_path), *options.split()])
    paper, plus = json.loads(next(tmp_path.glob("recipes-*.json")).read_text())["rows"]
    assert paper["first_1024"] == paper["chamfer_l1"] and plus["first_1024"] > plus["chamfer_l1"]
    assert "| F-score |" in capsys.readouterr().out
    assert Image.open(tmp_path / "shapes.png").height > 4 * 200  # input, two recipes and truth


def test_every_variant_of_plus_changes_its_training_loss(store, tmp_path, capsys):
    options = "--steps 2 --seeds 1 --image-size 32 --batch-size 2 --no-pretrained"
    parts.main([str(store.directory), str(tmp_path), "--out", str(tmp_path), *options.split()])
    losses = {read_metrics(run)[-1]["loss"] for run in tmp_path.glob("*-seed0")}
    assert len(losses) == len(parts.VARIANTS)
    assert "| no voxel task |" in capsys.readouterr().out


def test_the_voxel_task_is_ablated_on_the_synthetic_data(store, tmp_path):
    options = f"--steps 1 --seeds 1 --image-size 32 --batch-size 2 --no-pretrained --out {tmp_path}"
    data = str(store.directory)
    voxel_task.main([data, str(tmp_path), "--synthetic", data, *options.split()])
    rows = json.loads(next(tmp_path.glob("voxel_task-*.json")).read_text())["rows"]
    assert [(row["predictor"], "iou" in row) for row in rows] == [
        ("w = 0", False),
        ("w = 20", True),
    ]


def test_packed_weights_are_half_the_size_and_are_scored_on_other_views(
    meshes, store, run, tmp_path, monkeypatch
):
    train_shipped.pack_weights(run, store, packed := tmp_path / "packed.safetensors")
    assert packed.stat().st_size < 0.55 * (run / "best.safetensors").stat().st_size
    actual, expected = (
        load_model(path).predict_points(store.images[0, 0]) for path in (packed, run)
    )
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    monkeypatch.setattr(shipped, "time_prediction", lambda model: [{"image": "PNG", "ms": 1.0}])
    shipped.main([str(meshes), str(store.directory), "--run", str(packed), "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "shipped-cpu.json").read_text())["rows"]
    assert len(rows) == 5 and rows[1]["completeness"] > rows[0]["completeness"]
    mesh, rows = load_mesh(meshes / store.shapes[0].name), np.array([0])
    images = [
        source.read(rows, rows, rows, 1).images
        for source in (
            store,
            *(
                shipped.RerenderedStore(store.directory, {0: mesh}, r)
                for r in shipped.RENDERERS.values()
            ),
        )
    ]
    assert (images[0] != images[1]).any() and images[0].shape == images[2].shape


def test_retrieval_finds_a_training_images_own_shape(store, monkeypatch):
    monkeypatch.setattr(
        baselines.PaperNetwork, "encode", lambda _, images: 255.0 - images.flatten(1)
    )
    scores = compute_scores(
        baselines.create_retrieval_predictor(store, TRAIN_CONFIG),
        store,
        store.rows("train"),
        3,
        1024,
        [0.5],
    )
    assert (scores.metrics["chamfer_l1"] == 0).all() and (scores.metrics["iou"] == 1).all()
