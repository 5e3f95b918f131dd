"""Opening and reading a store."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.vapgn.conftest import PREPARE_CONFIG
from vapgn.data.store import Sample, Shape, Store
from vapgn.data.store_writer import RowWriter, create_store
from vapgn.errors import UserError


def test_an_unfinished_damaged_or_newer_store_is_refused(store, tmp_path):
    with pytest.raises(UserError, match="unfinished"):
        create_store(tmp_path, store.shapes, PREPARE_CONFIG).rows("train")
    (tmp_path / "points.npy").write_bytes((store.directory / "points.npy").read_bytes()[:999])
    with pytest.raises(UserError, match=r"points\.npy is damaged"):
        Store(tmp_path)
    (tmp_path / "store.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="format 2"):
        Store(tmp_path)


def test_a_store_of_a_million_images_is_mapped_and_not_read(store, tmp_path):
    shapes = [Shape(str(i), "chair", "train") for i in range(43_783)]
    large = create_store(tmp_path, shapes, replace(PREPARE_CONFIG, views=24))
    assert isinstance(large.images, np.memmap) and large.images.nbytes > 2**32
    images = np.random.default_rng(0).integers(256, size=large.images.shape[1:], dtype=np.uint8)
    voxels, cameras = store.voxels(np.array([0]))[0], np.zeros((24, 2))
    sample = Sample(images, store.points[0], voxels, cameras)
    RowWriter(large.files).write_shape(len(shapes) - 1, sample, store.descriptors[0])
    assert np.array_equal(Store(tmp_path).images[-1], images)
    last = large.read(*np.array([[len(shapes) - 1], [23], [1990]]), 10)
    assert np.array_equal(last.images[0], images[23])
    assert np.array_equal(last.points[0], store.points[0, 1990:])


@pytest.mark.parametrize(
    ("text", "message"), [('{"shop": 1}', "not written by vapgn"), ('{"format": 1, "co', "damaged")]
)
def test_an_invalid_or_truncated_index_is_rejected(store, tmp_path, text, message):
    shutil.copytree(store.directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "store.json").write_text(text)
    with pytest.raises(UserError, match=rf"store\.json.*{message}"):
        Store(tmp_path)
