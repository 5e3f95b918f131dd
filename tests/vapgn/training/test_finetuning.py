"""`train --init`."""

from dataclasses import replace

import pytest
import torch

from tests.vapgn.conftest import PREPARE_CONFIG
from tests.vapgn.helpers import call_before_step, raise_interrupt
from vapgn import load_model
from vapgn.config import TrainConfig
from vapgn.data.prepare import prepare
from vapgn.errors import UserError
from vapgn.evaluate import evaluate
from vapgn.train import train

CONFIG = TrainConfig(steps=1, batch_size=4)


@pytest.mark.parametrize("voxel_weight", [0, 20])
def test_the_network_and_its_weights_come_from_the_initial_run(store, run, tmp_path, voxel_weight):
    config = replace(CONFIG, learning_rate=0, voxel_weight=voxel_weight)
    state = train(store.directory, tmp_path, config, init=run)
    assert (state.config.model, state.config.image_size, state.step) == ("mobile", 32, 1)
    actual, expected = (dict(load_model(path).named_parameters()) for path in (tmp_path, run))
    expected = {
        name: value for name, value in expected.items() if voxel_weight or "voxel" not in name
    }
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_initial_runs_training_shapes_are_never_scored(meshes, store, run, tmp_path):
    config = replace(PREPARE_CONFIG, split=(1, 0, 1))
    resplit = prepare(meshes, tmp_path / "data", config, workers=1)
    train(resplit.directory, tmp_path / "run", CONFIG, init=run)
    pretrained = {store.shapes[row].name for row in store.rows("train")}
    expected = {resplit.shapes[row].name for row in resplit.rows("test")} - pretrained
    evaluation = evaluate(tmp_path / "run", resplit.directory)
    assert {row["name"] for row in evaluation.get_shape_rows()} == expected
    assert evaluation.excluded_count > 0


def test_it_resumes_only_with_the_same_initial_run(store, run, tmp_path, monkeypatch):
    config = replace(CONFIG, steps=3)
    call_before_step(monkeypatch, 2, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(store.directory, tmp_path, config, init=run)
    with pytest.raises(UserError, match="other init"):
        train(store.directory, tmp_path, config, init=run / "last.safetensors")
    state = train(store.directory, tmp_path, config, init=run)
    assert state.step == 3 and state.config.learning_rate == pytest.approx(0.0006)


def test_a_conflicting_or_missing_initial_run_is_refused(store, run, tmp_path):
    with pytest.raises(UserError, match=r"--image-size is 64 but .* has 32"):
        train(store.directory, tmp_path / "out", replace(CONFIG, image_size=64), init=run)
    with pytest.raises(UserError, match="not a training run"):
        train(store.directory, tmp_path / "out", CONFIG, init=tmp_path)
    assert not list(tmp_path.iterdir())
