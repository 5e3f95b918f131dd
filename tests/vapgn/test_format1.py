"""A store and checkpoints of format 1, which every later version must open. Never change them.

The checkpoints' tensors repeat a short pattern, so that they compress to almost nothing.
"""

import json

import numpy as np
import pytest
from safetensors.torch import load_file

from tests.vapgn.helpers import FORMAT1_DIRECTORY, unpack_checkpoint
from vapgn.data.store import Store
from vapgn.predict import predict_points
from vapgn.train import train
from vapgn.training.checkpoint import LAST, load_checkpoint, restore_optimizer
from vapgn.training.step import create_optimizer

EXPECTED = json.loads((FORMAT1_DIRECTORY / "expected.json").read_text())


def test_the_store_has_the_expected_labels_and_arrays():
    store = Store(FORMAT1_DIRECTORY / "store")
    assert [[s.name, s.category, s.split] for s in store.shapes] == EXPECTED["shapes"]
    sample = store.read(np.arange(3), np.array([1, 0, 1]), np.array([0, 50, 100]), 100)
    for array, expected in zip(sample, EXPECTED["moments"], strict=True):
        # Weighted by index, so that a permutation of the values fails.
        assert array.ravel().astype(float) @ np.arange(array.size) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["paper-mobile", "paper-full", "plus-mobile", "plus-full"])
def test_a_checkpoint_predicts_the_expected_points(name, tmp_path):
    model, state = load_checkpoint(unpack_checkpoint(name, tmp_path / "a.safetensors"))
    assert (f"{state.config.recipe}-{state.config.model}", state.iou_threshold) == (name, 0.35)
    points = predict_points(model.cpu(), np.array(Store(FORMAT1_DIRECTORY / "store").images[:, 0]))
    np.testing.assert_allclose(points[:, :: points.shape[1] // 4], EXPECTED[name], atol=1e-3)


def test_an_unfinished_run_resumes_with_its_optimizer(tmp_path):
    path = unpack_checkpoint("plus-mobile", tmp_path / LAST)
    model, state = load_checkpoint(path)
    restore_optimizer(path, model, optimizer := create_optimizer(model, state.config))
    assert len(optimizer.state) == len(optimizer.param_groups[0]["params"])
    assert (state.step, train(FORMAT1_DIRECTORY / "store", tmp_path, state.config).step) == (1, 2)
    assert {v.item() for k, v in load_file(path).items() if k.endswith(".step")} == {2}
