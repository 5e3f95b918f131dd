"""The scores of two files, against analytic values and `point_metrics`."""

import json
from importlib import metadata

import numpy as np
import pandas as pd
import pytest
import trimesh

import vapgn_ops as ops
from vapgn.__main__ import main
from vapgn.compare import compare
from vapgn.config import CompareConfig
from vapgn.errors import UserError
from vapgn.io.mesh_formats.ply_elements import parse_elements

SQUARE = np.array([[[0.0, 0, 0], [2, 0, 0], [2, 2, 0]], [[0, 0, 0], [2, 2, 0], [0, 2, 0]]])
SPHERE = trimesh.creation.icosphere(2, 0.5)


@pytest.fixture
def save_pair(tmp_path):
    """Saves (F, 3, 3) triangles as a mesh, and (N, 3 or 6) rows as a cloud."""

    def save_shape(stem, array):
        path = tmp_path / (stem + (".obj" if array.ndim == 3 else ".npy"))
        if array.ndim == 3:
            faces = "f -3 -2 -1\n"
            path.write_text("".join(("v {} {} {}\n" * 3 + faces).format(*t.flat) for t in array))
        else:
            np.save(path, array)
        return path

    return lambda a, b: (save_shape("a", np.asarray(a)), save_shape("b", np.asarray(b)))


def score(paths, **settings):
    return compare(*paths, CompareConfig(**{"samples": 5000} | settings))


def test_a_reordered_mesh_scores_zero_and_ranks_before_a_shifted_one(save_pair):
    reordered = score(save_pair(SPHERE.triangles[::-1], SPHERE.triangles))
    shifted = score(save_pair(SPHERE.triangles + 0.001, SPHERE.triangles))
    assert reordered["hausdorff"] < 1e-12 and reordered["f_score"] == [1]
    assert reordered["normal_consistency"] == pytest.approx(1)
    assert reordered["measured_to"] == ["triangles", "triangles"]
    # Over a sphere, the mean normal component of a shift is half its length.
    assert shifted["chamfer_l1"] == pytest.approx(0.001 * 3**0.5 / 2, rel=0.03)


@pytest.mark.parametrize("offset", [0, 5e6])
def test_a_cloud_is_measured_to_triangles_and_samples_are_measured_to_it(save_pair, offset):
    cloud = np.array([[1, 1, 0.25, 0, 0.6, 0.8], [1, 6, 3, 0, 0.6, -0.8]]) + np.repeat(
        [offset, 0], 3
    )
    paths = save_pair(cloud, SQUARE + offset)
    forward, backward = score(paths), score(paths[::-1])
    grid = np.mgrid[-1:1:500j, -1:1:500j]
    completeness = np.sqrt((grid**2).sum(0) + 0.25**2).mean()
    for actual, (to_mesh, to_cloud) in (
        (forward, ("accuracy", "completeness")),
        (backward, ("completeness", "accuracy")),
    ):
        assert actual[to_mesh] == pytest.approx((0.25 + 5) / 2, abs=1e-8)
        assert actual[to_cloud] == pytest.approx(completeness, rel=0.02)
        assert actual["normal_consistency"] == pytest.approx(0.8)
    assert forward["measured_to"] == ["triangles", "points"] and forward["points"] == [2, 5000]


def test_a_face_without_area_is_not_part_of_the_surface(save_pair):
    segment = [[[1, 1, 1], [1, 1, 9], [1, 1, 9]]]
    results = score(save_pair([[1, 1, 1]], np.vstack([segment, SQUARE])))
    assert results["accuracy"] == pytest.approx(1) and results["reference_size"] == 2


def test_samples_are_uniform_by_area(save_pair):
    results = score(save_pair([SQUARE[0], 3 * SQUARE[0] + [0, 0, 1]], SQUARE))
    assert results["precision"] == pytest.approx([1 / (1 + 3**2)], abs=0.015)


def test_sampled_meshes_have_independent_samples(save_pair):
    results = score(save_pair(SQUARE, SQUARE), sampled=True)
    # Among uniform points of density d in a plane, the nearest is at 0.5 / sqrt(d) on average.
    assert results["chamfer_l1"] == pytest.approx(0.5 / (5000 / 4) ** 0.5, rel=0.04)
    assert results["measured_to"] == ["points", "points"]


def test_clouds_get_the_scores_of_point_metrics(save_pair):
    a, b = np.random.default_rng(0).normal(size=(2, 500, 2, 3))
    for cloud in a, b:
        cloud[:, 1] /= np.linalg.norm(cloud[:, 1], axis=1, keepdims=True)
    a[0, 1] = 0  # a normal that could not be estimated
    actual = score(save_pair(a.reshape(-1, 6), b.reshape(-1, 6)), thresholds=(0, 0.1, 0.3))
    expected = ops.point_metrics(
        a[:, 0],
        b[:, 0],
        thresholds=(0, 0.1, 0.3),
        prediction_normals=a[:, 1],
        target_normals=b[:, 1],
    )
    for key, value in expected._asdict().items():
        assert actual[key] == pytest.approx(value.tolist(), rel=1e-12)


def test_sampled_with_an_absolute_threshold_is_the_published_protocol(save_pair):
    meshes = trimesh.creation.icosphere(2, 0.505), SPHERE
    paths = save_pair(*(mesh.triangles for mesh in meshes))
    actual = score(paths, sampled=True, thresholds=(0.01,), samples=20_000)
    (x, x_faces), (y, y_faces) = (
        trimesh.sample.sample_surface(mesh, 20_000, seed=seed) for seed, mesh in enumerate(meshes)
    )
    expected = ops.point_metrics(
        x,
        y,
        prediction_normals=meshes[0].face_normals[x_faces],
        target_normals=meshes[1].face_normals[y_faces],
    )._asdict()
    for key in expected.keys() - {"hausdorff"}:  # a maximum varies more than a mean
        assert actual[key] == pytest.approx(expected[key].tolist(), rel=0.02)


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
def test_the_default_threshold_is_relative_and_a_given_one_is_absolute(save_pair, scale):
    paths = save_pair(scale * np.array([[1, 1, 0.019], [1, 1, 0.021]]), scale * SQUARE)
    default = score(paths)
    assert default["thresholds"] == pytest.approx([0.02 * scale]) and default["precision"] == [0.5]
    assert score(paths, thresholds=(0.005,))["precision"] == [scale < 1]

    normalized = score(paths, normalize=True)
    assert normalized["thresholds"] == [0.01] and normalized["precision"] == [0.5]
    assert normalized["accuracy"] == pytest.approx(0.01)
    assert normalized["chamfer_l2"] == pytest.approx(default["chamfer_l2"] / (2 * scale) ** 2)
    assert normalized["reference_size"] == pytest.approx(2 * scale)
    limited = score(paths, normalize=True, thresholds=(0.011,), max_distance=0.1)
    assert limited["precision"] == [1] and limited["beyond_max_distance"][0] == 0


def test_max_distance_excludes_far_points_from_the_means_only(save_pair):
    paths = save_pair([[0, 0, 1], [0, 0, 3], [0, 0, 20], [0, 0, 50]], [[0, 0, 0], [0, 0, -30]])
    results = score(paths, max_distance=20, thresholds=(2,))
    expected = {"accuracy": 2, "completeness": 1, "chamfer_l2": 3, "beyond_max_distance": [2, 1]}
    expected |= {"hausdorff": 50, "precision": [0.25], "recall": [0.5]}
    assert {key: results[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_distance": 0.5}, "excludes every point; the nearest is at 1"),
        ({"max_distance": 0}, "must be above 0"),
        ({"max_distance": float("nan")}, "must be above 0"),
        ({"normalize": True}, "points all coincide"),
        ({"thresholds": ()}, "one or more"),
    ],
)
def test_settings_that_give_no_score_are_rejected(save_pair, settings, message):
    with pytest.raises(UserError, match=message):
        score(save_pair([[0, 0, 1]], [[0, 0, 0]]), **settings)


def test_the_emd_of_a_shifted_cloud_is_the_shift(save_pair, capsys):
    points = np.random.default_rng(0).random((300, 3))
    paths = save_pair(points + np.array([0, 0.3, 0.4]), points)
    assert score(paths)["emd"] is None
    normalized = score(paths, emd=True, normalize=True)
    assert normalized["emd"] * normalized["reference_size"] == pytest.approx(0.5, rel=1e-3)
    main(["compare", *map(str, paths), "--emd", "--emd-points", "50", "--json"])
    assert json.loads(capsys.readouterr().out)["emd"] == pytest.approx(0.5, rel=1e-3)


def test_the_emd_subsamples_the_larger_shape(save_pair):
    distance = score(save_pair([[1, 1, 100]] * 3, SQUARE), emd=True)["emd"]
    assert 100 <= distance <= np.sqrt(100**2 + 2)


def test_the_command_states_its_protocol_in_each_output(save_pair, tmp_path, capsys):
    arguments = ["compare", *map(str, save_pair([[1, 1, 0.25]], SQUARE)), "--samples", "100"]
    main([*arguments, "--csv", f"{tmp_path}/out.csv", "--ply", f"{tmp_path}/out.ply"])
    assert "threshold: 1% of the longest side" in capsys.readouterr().out
    [row] = pd.read_csv(tmp_path / "out.csv").to_dict("records")
    expected = {"name": "b.obj", "accuracy": 0.25, "thresholds@1%": 0.02, "points_b": 100}
    assert expected.items() <= row.items()
    elements, _ = parse_elements((tmp_path / "out.ply").read_bytes())
    assert elements["vertex"].scalars["error"].tolist() == [0.25]

    main([*arguments, "--json", "--seed", "7", "--sampled"])
    results = json.loads(capsys.readouterr().out)
    assert results["version"] == metadata.version("vapgn")
    assert CompareConfig(**results["settings"]) == CompareConfig(samples=100, seed=7, sampled=True)
