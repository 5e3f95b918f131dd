"""Resuming runs after interrupts, kills and a full disk, and protecting run directories."""

import os
import random
import signal
import time
from dataclasses import replace

import pytest
import torch

from tests.vapgn.conftest import PAPER_CONFIG, TRAIN_CONFIG
from tests.vapgn.helpers import (
    SMALL_MODEL_OPTIONS,
    assert_same_weights,
    call_before_step,
    limit_file_size,
    raise_interrupt,
    start_vapgn,
    wait_until,
)
from vapgn.errors import UserError
from vapgn.train import train
from vapgn.training.checkpoint import BEST, LAST, load_checkpoint, read_state, save_checkpoint
from vapgn.training.metrics_log import read_metrics


@pytest.fixture(scope="module")
def uninterrupted_run(store, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted_run")
    train(store.directory, directory, replace(TRAIN_CONFIG, steps=20))
    return directory


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("interrupt", "saved_step"),
    [(raise_interrupt, 12), (lambda: signal.raise_signal(signal.SIGTERM), 13)],
)
def test_an_interrupted_run_resumes_to_the_same_weights(
    store, uninterrupted_run, tmp_path, monkeypatch, interrupt, saved_step
):
    call_before_step(monkeypatch, 13, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(store.directory, tmp_path, replace(TRAIN_CONFIG, steps=20))
    assert load_checkpoint(tmp_path / LAST)[1].step == saved_step
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 14, "loss": 1}\n{"step": 16, "lo')
    train(store.directory, tmp_path, replace(TRAIN_CONFIG, steps=20))
    for name in LAST, BEST:
        weights = [
            load_checkpoint(run / name)[0].state_dict() for run in (uninterrupted_run, tmp_path)
        ]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert [entry["step"] for entry in read_metrics(tmp_path)] == list(range(2, 21, 2))


@pytest.mark.cpu_only
def test_the_papers_recipe_resumes_with_the_same_dropout(store, tmp_path, monkeypatch):
    train(store.directory, tmp_path / "uninterrupted_run", PAPER_CONFIG)
    call_before_step(monkeypatch, 3, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(store.directory, tmp_path / "broken", PAPER_CONFIG)
    train(store.directory, tmp_path / "broken", PAPER_CONFIG)
    paths = (tmp_path / name / LAST for name in ("uninterrupted_run", "broken"))
    weights = [load_checkpoint(path)[0].state_dict() for path in paths]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_run_locks_its_directory(store, tmp_path, monkeypatch):
    call_before_step(monkeypatch, 1, lambda: train(store.directory, tmp_path, TRAIN_CONFIG))
    with pytest.raises(UserError, match="another vapgn train"):
        train(store.directory, tmp_path, TRAIN_CONFIG)


def test_a_run_is_never_overwritten(store, run, meshes):
    with pytest.raises(UserError, match="other seed"):
        train(store.directory, run, replace(TRAIN_CONFIG, seed=1))
    with pytest.raises(UserError, match="not empty"):
        train(store.directory, meshes, TRAIN_CONFIG)


def is_modified(directory, pattern):
    try:
        return any(path.stat().st_mtime > 0 for path in directory.glob(pattern))
    except FileNotFoundError:  # it has just been renamed
        return False


@pytest.mark.slow
@pytest.mark.cpu_only
def test_train_survives_20_kills(store, tmp_path):
    run, rng, step = tmp_path / "run", random.Random(0), 0
    command = (
        "train",
        store.directory,
        "--out",
        run,
        *SMALL_MODEL_OPTIONS,
        "--steps",
        100,
        "--no-pretrained",
    )
    for kill in range(20):
        for path in [*run.glob(".*.partial"), *run.glob("metrics.jsonl")]:
            os.utime(path, (0, 0))
        process = start_vapgn(*command)
        # Every other kill interrupts a save.
        pattern = ".*.safetensors.partial" if kill % 2 else "metrics.jsonl"
        wait_until(lambda: is_modified(run, pattern), process)  # noqa: B023
        if kill == 2:  # until a step is saved, every start begins a new run
            wait_until(lambda: read_state(run / LAST).step, process)
        time.sleep(rng.uniform(0, 0.02 if kill % 2 else 2.5))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        if step or (run / LAST).exists():
            saved = load_checkpoint(run / LAST)[1].step
            assert saved >= step
            step = saved
    assert 0 < step < 100 and start_vapgn(*command).wait() == 0
    assert start_vapgn(*command[:3], tmp_path / "uninterrupted_run", *command[4:]).wait() == 0
    assert_same_weights(run, tmp_path / "uninterrupted_run")


def test_sigint_saves_a_run_without_a_traceback(store, tmp_path):
    process = start_vapgn(
        "train", store.directory, "--out", tmp_path, *SMALL_MODEL_OPTIONS, "--no-pretrained"
    )
    wait_until((tmp_path / BEST).exists, process)
    os.killpg(process.pid, signal.SIGINT)
    messages, step = process.communicate()[1], read_state(tmp_path / LAST).step
    assert process.returncode == 130 and "Traceback" not in messages
    assert step > 0 and f"Saved at step {step};" in messages


@pytest.mark.cpu_only
def test_a_full_disk_preserves_the_last_checkpoint(store, run, tmp_path, monkeypatch):
    call_before_step(monkeypatch, 3, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(store.directory, tmp_path, TRAIN_CONFIG)
    with limit_file_size(10**6), pytest.raises(UserError, match="safetensors cannot be written"):
        train(store.directory, tmp_path, TRAIN_CONFIG)
    assert load_checkpoint(tmp_path / LAST)[1].step == 2 and not list(tmp_path.glob(".*.partial"))
    train(store.directory, tmp_path, TRAIN_CONFIG)
    assert_same_weights(tmp_path, run)


def test_a_best_checkpoint_newer_than_the_last_is_not_replaced_by_a_worse_one(
    store, tmp_path, monkeypatch
):
    call_before_step(monkeypatch, 2, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(store.directory, tmp_path, TRAIN_CONFIG)
    model, state = load_checkpoint(tmp_path)
    save_checkpoint(tmp_path / BEST, replace(state, step=2, best_chamfer_l1=1e-9), model)
    train(store.directory, tmp_path, TRAIN_CONFIG)
    assert read_state(tmp_path / BEST).best_chamfer_l1 == 1e-9


def test_a_directory_is_reused_only_until_a_step_is_saved(store, tmp_path, monkeypatch):
    call_before_step(monkeypatch, 1, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(store.directory, tmp_path, TRAIN_CONFIG)
    initial_checkpoint = (tmp_path / LAST).read_bytes()
    assert train(store.directory, tmp_path, replace(TRAIN_CONFIG, batch_size=2, steps=1)).step == 1
    (tmp_path / LAST).write_bytes(initial_checkpoint)  # as after a kill between the two saves
    with pytest.raises(UserError, match="other seed"):
        train(store.directory, tmp_path, replace(TRAIN_CONFIG, seed=1))
