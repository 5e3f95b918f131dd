"""Procedural and recombined meshes, and varied views of them."""

from dataclasses import replace

import numpy as np
import pytest

from tests.vapgn.conftest import PREPARE_CONFIG
from vapgn.config import GenerateConfig
from vapgn.data.identity import describe_surface, find_duplicate_pairs
from vapgn.data.prepare import prepare
from vapgn.data.samples import Source
from vapgn.errors import UserError
from vapgn.generate import generate
from vapgn.geometry.mesh import create_mesh
from vapgn.synthetic.primitives import create_box, create_lathe, create_tube
from vapgn.synthetic.procedural import BUILDERS, generate_shape
from vapgn.synthetic.recombine import clip_triangles, recombine_meshes

LONGEST_AXES = {"bench": 2, "car": 0, "rifle": 0, "sofa": 2, "bed": 0, "display": 2, "lamp": 1}


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob("*/*.ply")}


@pytest.mark.parametrize("category", BUILDERS)
def test_every_class_gives_distinct_shapes_in_the_canonical_frame(category):
    meshes = [generate_shape(category, np.random.default_rng(seed)) for seed in range(60)]
    bounds = np.array([(m.triangles.min((0, 1)), m.triangles.max((0, 1))) for m in meshes])
    np.testing.assert_allclose(bounds[:, 0], -bounds[:, 1], atol=1e-12)
    np.testing.assert_allclose(bounds[:, 1].max(1), 0.5)
    pairs = find_duplicate_pairs(np.array([describe_surface(m.triangles) for m in meshes]))
    assert (pairs[:, 0] == pairs[:, 1]).all()
    if category in LONGEST_AXES:
        assert (bounds[:, 1].argmax(1) == LONGEST_AXES[category]).mean() > 0.6


@pytest.mark.parametrize(
    ("triangles", "area"),
    [
        (create_box(1, (0, 3), (2, 6)), 52),
        (create_box(1, 1, 1, bevel=1e-5), 24),
        (create_lathe([(1, 0), (1, 2)], 400), 6 * np.pi),
        (create_lathe([(1, 0), (1, 2)], 4, capped=False), 16),
        (create_tube([(0, 0, 0), (3, 4, 0)], 1, 400), 12 * np.pi),
    ],
)
def test_primitives_have_their_analytic_areas(triangles, area):
    assert create_mesh(triangles).areas.sum() == pytest.approx(area, rel=1e-3)


def test_the_two_sides_of_a_cut_add_up_to_the_mesh():
    triangles = np.random.default_rng(0).normal(size=(200, 3, 3))
    (lower, section), (upper, _) = (clip_triangles(triangles, 1, 0.2, sign) for sign in (1, -1))
    assert lower[..., 1].max() == pytest.approx(0.2) == upper[..., 1].min()
    np.testing.assert_allclose(section[:, 1], 0.2)
    areas = [create_mesh(part).areas.sum() for part in (lower, upper, triangles)]
    assert areas[0] + areas[1] == pytest.approx(areas[2])


def test_a_joined_shape_has_a_part_of_each_mesh_and_stays_symmetric():
    red, blue = (create_mesh(create_box(0.3, 0.5, 0.3), color) for color in np.eye(3)[::2] * 150)
    mesh = recombine_meshes(red, blue, np.random.default_rng(0))
    heights, is_red = mesh.triangles[..., 1], mesh.colors[..., 0] > 0
    assert heights[is_red].min() < heights[is_red].max() == pytest.approx(heights[~is_red].min())
    assert describe_surface(mesh.triangles)[5] == pytest.approx(0, abs=1e-3)  # the mean of z


def test_a_shape_depends_only_on_the_seed_its_class_and_its_number(tmp_path):
    config = GenerateConfig(6, ("sofa", "car"))
    generate(tmp_path / "a", config, workers=1)
    generate(tmp_path / "b", replace(config, count=2, classes=("sofa",)), workers=1)
    generate(tmp_path / "c", replace(config, seed=1), workers=1)
    first, subset, reseeded = (read_files(tmp_path / name) for name in "abc")
    assert len(first) == 6 and len(subset) == 2 and subset.items() <= first.items()
    assert not (first.keys() & reseeded.keys() or set(first.values()) & set(reseeded.values()))
    store = prepare(tmp_path / "a", tmp_path / "data", PREPARE_CONFIG, workers=1)
    assert [(shape.category, shape.split) for shape in store.shapes[2:4]] == [
        ("car", "train"),
        ("sofa", "train"),
    ]


def test_recombination_reads_only_training_shapes(meshes, store, tmp_path, monkeypatch):
    names, read_mesh = set(), Source.read_mesh
    monkeypatch.setattr(Source, "read_mesh", lambda self: names.add(self.name) or read_mesh(self))
    generate(tmp_path, GenerateConfig(80), (meshes, store.directory), workers=1)
    assert names == {store.shapes[row].name for row in store.rows("train")}
    assert len(set(read_files(tmp_path).values())) == 80


def test_invalid_arguments_write_nothing(meshes, store, tmp_path):
    with pytest.raises(UserError, match="no class boat; there are airplane, bed"):
        generate(tmp_path / "out", GenerateConfig(classes=("boat",)))
    with pytest.raises(UserError, match="no mesh that is in the train split"):
        generate(tmp_path / "out", recombine=(meshes / "car", store.directory))
    with pytest.raises(UserError, match="not empty"):
        generate(meshes)
    assert not list(tmp_path.iterdir())
