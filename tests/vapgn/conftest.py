"""One small store and one short run, shared by the tests that only read them."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.vapgn.shapes import write_shapes
from vapgn.config import PrepareConfig, TrainConfig
from vapgn.data.prepare import prepare
from vapgn.train import train

PREPARE_CONFIG = PrepareConfig(views=3, image_size=48, points=2000)
TRAIN_CONFIG = TrainConfig(model="mobile", image_size=32, steps=4, batch_size=4, pretrained=False)
PAPER_CONFIG = replace(TRAIN_CONFIG, recipe="paper")
PHOTO_CONFIG = replace(TRAIN_CONFIG, recipe="photo")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a `cpu_only` test in a process that sees no GPU, since cuDNN is not deterministic."""
    if not (pyfuncitem.get_closest_marker("cpu_only") and torch.cuda.is_available()):
        return None
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-m", "cpu_only", pyfuncitem.nodeid],
        cwd=pyfuncitem.config.rootpath,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return True


@pytest.fixture(autouse=True)
def disable_segmentation(request, monkeypatch):
    """Only a test marked `segments` may download the segmentation model."""
    if not request.node.get_closest_marker("segments"):
        monkeypatch.setattr("vapgn.io.photos.can_segment", lambda: False)


@pytest.fixture(scope="session")
def meshes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("meshes")
    write_shapes(directory, count_per_class=4)
    splits = {"car/000": "val", "table/002": "val", "airplane/001": "test"}
    splits |= {"chair/000": "test", "lamp/003": "test", "table/001": "test"}
    names = sorted(f"{path.parent.name}/{path.stem}" for path in directory.glob("*/*.ply"))
    lines = [f"{name}.ply,{splits.get(name, 'train')}\n" for name in names]
    (directory / "manifest.csv").write_text("".join(["file,split\n", *lines]))
    return directory


@pytest.fixture(scope="session")
def store(meshes, tmp_path_factory):
    return prepare(meshes, tmp_path_factory.mktemp("data"), PREPARE_CONFIG, workers=1)


@pytest.fixture(scope="session")
def run(store, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train(store.directory, directory, TRAIN_CONFIG)
    return directory
