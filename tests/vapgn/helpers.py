"""Fault injection, subprocesses and assertions that several test modules share."""

import lzma
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import grid_sample

from tests.vapgn.conftest import PAPER_CONFIG, PHOTO_CONFIG, TRAIN_CONFIG
from vapgn import train as train_module
from vapgn.model.framing import frame_images
from vapgn.model.viewpoint import compute_true_view, project_points
from vapgn.training.checkpoint import BEST, LAST
from vapgn.training.step import run_training_step

FORMAT1_DIRECTORY = Path(__file__).with_name("format1")

SMALL_MODEL_OPTIONS = "--model", "mobile", "--image-size", 32, "--batch-size", 4

parametrize_recipes = pytest.mark.parametrize(
    "config", [PAPER_CONFIG, TRAIN_CONFIG, PHOTO_CONFIG], ids=["paper", "plus", "photo"]
)


def unpack_checkpoint(name, path):
    path.write_bytes(lzma.decompress((FORMAT1_DIRECTORY / f"{name}.safetensors.xz").read_bytes()))
    return path


def call_before_step(monkeypatch, step_number, action):
    calls = count(1)

    def step(*arguments):
        if next(calls) == step_number:
            action()
        return run_training_step(*arguments)

    monkeypatch.setattr(train_module, "run_training_step", step)


def raise_interrupt():
    raise KeyboardInterrupt


def start_vapgn(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "vapgn", *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        env=os.environ | environment,
    )


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@contextmanager
def limit_file_size(size):
    """Makes writes past offset `size` in any file fail, as they do on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def compute_foreground_fraction(images, points, cameras):
    is_object = (frame_images(images, 48).amin(3) < 250).float()[:, None]
    coordinates, _ = project_points(points.float(), compute_true_view(points.float(), cameras))
    return grid_sample(is_object, coordinates[:, None], "nearest", align_corners=False).mean()


def assert_same_weights(first, second):
    for name in LAST, BEST:
        weights = [load_file(run / name) for run in (first, second)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
