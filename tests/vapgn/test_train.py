"""The training loop: learning, logging, compiling and failing."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch._dynamo.testing import CompileCounterWithBackend

from tests.vapgn.conftest import PAPER_CONFIG, TRAIN_CONFIG
from tests.vapgn.helpers import SMALL_MODEL_OPTIONS, call_before_step
from vapgn import train as training
from vapgn.__main__ import main
from vapgn.errors import UserError
from vapgn.evaluate import evaluate
from vapgn.train import train
from vapgn.training.checkpoint import LAST, load_checkpoint
from vapgn.training.losses import compute_plus_loss
from vapgn.training.metrics_log import read_metrics
from vapgn.training.step import run_training_step


def test_training_starts_from_the_cached_imagenet_weights(store, tmp_path, monkeypatch):
    weights = timm.create_model("mobilenetv2_100.ra_in1k").state_dict()
    save_file(weights, path := str(tmp_path / "model.safetensors"))
    cache = {"timm/mobilenetv2_100.ra_in1k": path}
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, _: cache[name])
    train(
        store.directory,
        tmp_path / "run",
        replace(PAPER_CONFIG, steps=1, learning_rate=0, pretrained=True),
    )
    encoder = load_checkpoint(tmp_path / "run")[0].encoder
    assert torch.equal(encoder.conv_head.weight.cpu(), weights["conv_head.weight"])


@pytest.mark.parametrize(
    ("config", "steps"), [(PAPER_CONFIG, 30), (TRAIN_CONFIG, 80)], ids=["paper", "plus"]
)
def test_training_lowers_the_loss_without_a_voxel_head_too(store, tmp_path, config, steps):
    train(store.directory, tmp_path, replace(config, steps=steps, batch_size=8, voxel_weight=0))
    log = read_metrics(tmp_path)
    assert log[-1]["step"] == steps and log[-1]["loss"] < 0.8 * log[0]["loss"]
    assert load_checkpoint(tmp_path)[1].best_chamfer_l1 == min(row["val_chamfer_l1"] for row in log)
    assert evaluate(tmp_path, store.directory).summary()["mean"]["iou"] is None


def test_tensorboard_has_the_log_and_reconstructions(run):
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    for name in "loss", "val_chamfer_l1", "val_iou":
        logged = [entry[name] for entry in read_metrics(run)]
        assert [event.value for event in board.Scalars(name)] == pytest.approx(logged)
    assert [image.height > 500 for image in board.Images("reconstructions")] == [True] * 4


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("backend", "tolerance"),
    [("eager", 1e-5), pytest.param("inductor", 0.05, marks=pytest.mark.slow)],
)
def test_the_compile_flag_trains_like_eager_mode(
    store, run, tmp_path, monkeypatch, backend, tolerance
):
    counter = CompileCounterWithBackend(backend)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    options = "--model mobile --image-size 32 --steps 4 --batch-size 4 --no-pretrained --compile"
    main(["train", str(store.directory), "--out", str(tmp_path), *options.split()])
    assert counter.frame_count == 1
    actual, expected = ([entry["loss"] for entry in read_metrics(path)] for path in (tmp_path, run))
    assert actual == pytest.approx(expected, rel=tolerance)
    assert load_checkpoint(tmp_path / LAST)[1].step == 4


def test_diverged_weights_are_not_saved(store, tmp_path, monkeypatch):
    diverging = partial(
        run_training_step, loss_function=lambda *a: compute_plus_loss(*a) * torch.nan
    )
    monkeypatch.setattr(training, "run_training_step", diverging)
    with pytest.raises(UserError, match="diverged"):
        train(store.directory, tmp_path, TRAIN_CONFIG)
    assert load_checkpoint(tmp_path / LAST)[1].step == 0


def raise_error(error):
    raise error


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: np.empty(2**60, np.uint8),
        lambda: raise_error(torch.cuda.OutOfMemoryError("Tried to allocate 2 GiB.\nSee the docs")),
        lambda: raise_error(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")),
    ],
    ids=["torch", "numpy", "cuda", "cublas"],
)
def test_running_out_of_memory_prints_one_line(store, tmp_path, monkeypatch, capsys, allocate):
    call_before_step(monkeypatch, 1, allocate)
    command = "train", store.directory, "--out", tmp_path, *SMALL_MODEL_OPTIONS, "--no-pretrained"
    with pytest.raises(SystemExit, match=r"^vapgn: .*not enough memory.*--batch-size 4; lower.*$"):
        main([str(argument) for argument in command])
    assert capsys.readouterr().err == ""


def test_other_runtime_errors_are_not_reported_as_memory(store, tmp_path, monkeypatch):
    call_before_step(monkeypatch, 1, lambda: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        train(store.directory, tmp_path, TRAIN_CONFIG)


OFFLINE_SCRIPT = """
import sys
from vapgn.__main__ import main

def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("a connection was tried")
        raise OSError(101, "Network is unreachable")

sys.addaudithook(block_network)
run, data, out = sys.argv[1:]
main(["evaluate", run, data, "--json", "--report", f"{out}/report.html"])
main(["predict", run, f"{data}/contact-sheet.png", "--out", out])
print("start of training")
main(["train", data, "--out", f"{out}/run"])
"""


def test_only_pretrained_weights_need_a_connection(store, run, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", OFFLINE_SCRIPT, run, store.directory, tmp_path],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"},
        capture_output=True,
        text=True,
    )
    before, during = result.stdout.split("start of training")
    assert "chamfer_l1" in before and "contact-sheet.ply" in before and "tried" not in before
    assert "tried" in during and "Retrying" not in result.stderr
    assert result.returncode == 1 and "--no-pretrained" in result.stderr.splitlines()[-1]
    assert "timm/resnet34.tv_in1k" in result.stderr and not (tmp_path / "run" / LAST).exists()
