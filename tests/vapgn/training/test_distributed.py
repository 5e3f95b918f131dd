"""Two CPU processes under a launcher, on loopback. Run as a script, this file is their program."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.vapgn.conftest import TRAIN_CONFIG
from vapgn import scores
from vapgn import train as training
from vapgn.data.batches import iterate_training_batches
from vapgn.evaluate import evaluate
from vapgn.training.checkpoint import LAST, load_checkpoint
from vapgn.training.distributed import get_distributed_context
from vapgn.training.metrics_log import read_metrics

ROOT = Path(__file__).parents[3]


TORCHRUN = "torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}"
# --multi_gpu selects its launcher for several local processes, which runs on CPUs too.
ACCELERATE_LAUNCH = (
    "accelerate.commands.launch --multi_gpu --num_processes=2 "
    "--main_process_ip=127.0.0.1 --main_process_port={port}"
)


def run_launcher(launcher, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    variables = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
    variables["OMP_NUM_THREADS"] = "1"  # the launchers' defaults differ, and so would the rounding
    command = [sys.executable, "-m", *launcher.format(port=port).split(), *map(str, arguments)]
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_worker(data, out):
    """Trains and evaluates, and saves this process's batches, weights and scores."""
    run_training_step, score_batch, record = (
        training.run_training_step,
        scores._score_batch,
        {"images": [], "scored": 0},
    )

    def record_step(model, optimizer, batch, *rest):
        record["images"].append(batch.images)
        record["weights"] = model.module.state_dict()
        return run_training_step(model, optimizer, batch, *rest)

    def record_scoring(prediction, truth, *thresholds):
        record["scored"] += len(truth.images)
        return score_batch(prediction, truth, *thresholds)

    training.run_training_step = record_step
    training.train(data, out / "timed", replace(TRAIN_CONFIG, steps=None, minutes=0.02))
    record["timed"], record["images"] = record["weights"], []
    training.train(data, out / "run", TRAIN_CONFIG)
    scores._score_batch = record_scoring
    record["errors"] = evaluate(out / "run", data, "train").scores.metrics["chamfer_l1"].tolist()
    torch.save(record, out / f"{get_distributed_context().rank}.pt")


@pytest.fixture(scope="module")
def job(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("job")
    run_launcher(TORCHRUN, __file__, store.directory, out)
    return out / "run", *(torch.load(out / f"{rank}.pt") for rank in (0, 1))


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")


def test_the_replicas_equal_each_other_and_the_checkpoint(job):
    run, first, second = job
    saved = load_checkpoint(run / LAST)[0].cpu().state_dict()
    for a, b in (
        (first["weights"], second["weights"]),
        (first["weights"], saved),
        (first["timed"], second["timed"]),
    ):
        torch.testing.assert_close(a, b, rtol=0, atol=0)
    assert [entry["step"] for entry in read_metrics(run)] == [1, 2, 3, 4]


def test_the_processes_shard_the_batches_of_a_single_process(job, store):
    _, first, second = job
    single_process = iterate_training_batches(
        store,
        store.rows("train"),
        TRAIN_CONFIG.batch_size,
        1,
        TRAIN_CONFIG.seed,
        torch.device("cpu"),
    )
    for batch, a, b in zip(single_process, first["images"], second["images"], strict=False):
        assert torch.equal(batch.images[0::2], a) and torch.equal(batch.images[1::2], b)
    assert len(first["images"]) == TRAIN_CONFIG.steps


def test_evaluation_counts_each_image_once(job, store):
    run, first, second = job
    single_process = evaluate(run, store.directory, "train").scores.metrics["chamfer_l1"]
    assert len(single_process) == 42 and (first["scored"], second["scored"]) == (32, 10)
    assert first["errors"] == second["errors"]
    np.testing.assert_allclose(first["errors"], single_process, rtol=1e-3)


def test_the_command_prints_one_object_even_if_a_process_has_nothing_to_score(job, store):
    results = json.loads(
        run_launcher(TORCHRUN, "-m", "vapgn", "evaluate", job[0], store.directory, "--json")
    )
    assert results["protocol"]["images"] == 12


def test_accelerate_launch_trains_the_same_weights_as_torchrun(job, store, tmp_path):
    options = "--model mobile --image-size 32 --steps 4 --batch-size 4 --no-pretrained"
    command = "-m", "vapgn", "train", store.directory, "--out", tmp_path, *options.split()
    run_launcher(ACCELERATE_LAUNCH, *command)
    torch.testing.assert_close(load_file(tmp_path / LAST), load_file(job[0] / LAST), rtol=0, atol=0)


if __name__ == "__main__":
    run_worker(*map(Path, sys.argv[1:]))
