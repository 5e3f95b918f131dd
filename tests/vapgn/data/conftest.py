"""A small, writable source directory."""

import shutil

import pytest


@pytest.fixture
def source(meshes, tmp_path):
    directory = tmp_path / "source"
    (directory / "car").mkdir(parents=True)
    for number, name in enumerate(["a", "b é", "c"]):
        shutil.copy(meshes / f"car/00{number}.ply", directory / f"car/{name}.ply")
    return directory
