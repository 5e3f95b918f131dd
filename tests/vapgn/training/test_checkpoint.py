"""Checkpoints' released tensor names and header keys, and invalid checkpoints."""

import json
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.vapgn.helpers import unpack_checkpoint
from vapgn.errors import UserError
from vapgn.model import create_network
from vapgn.training.checkpoint import BEST, LAST, load_checkpoint, read_state, save_checkpoint


def describe_tensors(path, prefix=""):
    tensors = load_file(path).items()
    return {name: (t.dtype, t.shape) for name, t in tensors if name.startswith(prefix)}


@pytest.mark.parametrize("name", ["paper-mobile", "paper-full", "plus-mobile", "plus-full"])
def test_a_new_checkpoint_has_the_released_model_tensors(name, tmp_path):
    released = unpack_checkpoint(name, tmp_path / "released.safetensors")
    state = read_state(released)
    save_checkpoint(tmp_path / "new.safetensors", state, create_network(state.config))
    assert describe_tensors(tmp_path / "new.safetensors") == describe_tensors(released, "model.")


def test_a_run_has_the_released_optimizer_and_header_keys(run):
    with safe_open(run / LAST, "pt") as file:
        header, names = json.loads(file.metadata()["vapgn"]), set(file.keys())
    assert " ".join(header) == (
        "format config data step seconds best_chamfer_l1 iou_threshold trained_shapes init"
    )
    assert " ".join(header["config"]) == (
        "model recipe voxel_weight image_size steps minutes batch_size learning_rate "
        "pretrained seed"
    )
    parameters = dict(load_checkpoint(run)[0].named_parameters())
    assert {name for name in names if not name.startswith("model.")} == {
        f"optimizer.{name}.{moment}"
        for name in parameters
        for moment in ("step", "exp_avg", "exp_avg_sq")
    }


def write_with_header(path, weights, header):
    save_file(weights, path, {"vapgn": json.dumps(header)})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path, weights, _: torch.save(weights, path), "is not a safetensors file"),
        (lambda path, weights, _: save_file(weights, path), "is not a vapgn checkpoint"),
        (
            lambda path, weights, header: write_with_header(path, weights, header | {"format": 2}),
            "a newer vapgn",
        ),
        (
            lambda path, _, header: write_with_header(path, {"model.a": torch.ones(1)}, header),
            "does not hold",
        ),
    ],
)
def test_an_invalid_or_newer_checkpoint_is_rejected(run, tmp_path, write, message):
    with safe_open(run / BEST, "pt") as file:
        write(tmp_path / BEST, load_file(run / BEST), json.loads(file.metadata()["vapgn"]))
    with pytest.raises(UserError, match=f"{BEST}.*{message}"):
        load_checkpoint(tmp_path)


def test_a_truncated_checkpoint_is_rejected_by_name(run, tmp_path):
    path = tmp_path / BEST
    shutil.copy(run / BEST, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"best\.safetensors is damaged"):
        load_checkpoint(tmp_path)
