"""Meshes, views and voxels, on an asymmetric shape so that a swapped axis fails."""

import numpy as np
import pytest
import trimesh

from vapgn.errors import UserError
from vapgn.geometry.camera import compute_camera_axes
from vapgn.geometry.render import render_mesh
from vapgn.geometry.voxels import voxelize
from vapgn.io.mesh_files import load_mesh

RED, BLUE = (255, 0, 0), (0, 0, 255)


def create_slab_with_post():
    """A blue slab, long in X, with a red post on top at its +X, +Z corner."""
    slab = trimesh.creation.box(bounds=[[0, 0, 0], [8, 1.1, 3.9]])
    post = trimesh.creation.box(bounds=[[6.1, 1.1, 3.1], [8, 5.9, 3.9]])
    slab.visual.face_colors, post.visual.face_colors = BLUE, RED
    return slab + post


@pytest.fixture
def mesh(tmp_path):
    create_slab_with_post().export(tmp_path / "shape.ply")
    return load_mesh(tmp_path / "shape.ply")


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "off", "glb", "STL"])
def test_every_format_loads_into_the_canonical_frame(tmp_path, suffix, mesh):
    path = tmp_path / f"étagère 1.{suffix}"
    create_slab_with_post().apply_scale(30).apply_translation([5, -7, 100]).export(path)
    loaded = load_mesh(path)
    np.testing.assert_allclose(loaded.surface.bounds[1], np.array([8, 5.9, 3.9]) / 16, atol=1e-6)
    assert np.array_equal(voxelize(loaded), voxelize(mesh))


@pytest.mark.parametrize(("up", "axis", "angle"), [("z", [1, 0, 0], 90), ("x", [0, 0, 1], -90)])
def test_another_up_axis_is_rotated_to_y(tmp_path, mesh, up, axis, angle):
    rotation = trimesh.transformations.rotation_matrix(np.radians(angle), axis)
    create_slab_with_post().apply_transform(rotation).export(tmp_path / "rotated.ply")
    assert np.array_equal(voxelize(load_mesh(tmp_path / "rotated.ply", up)), voxelize(mesh))


def test_voxels_are_solid_and_indexed_x_y_z(mesh):
    expected = np.zeros((32, 32, 32), bool)
    expected[:, 4:9, 8:24] = expected[24:, 8:28, 20:24] = True
    assert np.array_equal(voxelize(mesh), expected)


def test_a_small_hole_and_flipped_faces_do_not_empty_a_solid(tmp_path):
    ball = trimesh.creation.icosphere(6)
    faces = np.concatenate([ball.faces[1::2], ball.faces[2::2, ::-1]])
    trimesh.Trimesh(ball.vertices, faces).export(tmp_path / "ball.ply")
    assert voxelize(load_mesh(tmp_path / "ball.ply"))[8:24, 8:24, 8:24].all()


def test_a_view_from_the_front_has_y_up_and_z_to_the_left(mesh):
    pixels = np.array(render_mesh(mesh, compute_camera_axes(0, 25), 64)).astype(int)
    red, blue = (np.argwhere(pixels[..., a] > pixels[..., b] + 50) for a, b in [(0, 2), (2, 0)])
    assert (red.mean(0) < blue.mean(0)).all()
    assert len(red) + len(blue) == (pixels[..., 3] == 255).sum() < 64 * 64


def test_occlusion_is_independent_of_face_order_and_winding(tmp_path):
    near, far = (trimesh.creation.box(bounds=[[x, 0, 0], [x + 1, 4, 4]]) for x in (2, 0))
    near.visual.face_colors, far.visual.face_colors = RED, BLUE
    far.invert()
    for parts in [near, far], [far, near]:
        trimesh.util.concatenate(parts).export(tmp_path / "two.ply")
        for azimuth, channel in (0, 0), (180, 2):
            pixels = np.array(
                render_mesh(load_mesh(tmp_path / "two.ply"), compute_camera_axes(azimuth, 0), 32)
            )
            assert (pixels[..., channel] > 150).all() and (pixels[..., 2 - channel] < 50).all()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.ply", "not a mesh", "cannot be read"),
        ("a.obj", "v 0 0 0\nv 1 0 0\n", "no faces"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n", "no surface"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv nan 1 0\nf 1 2 3\n", "NaN"),
    ],
)
def test_an_invalid_mesh_is_rejected_by_name(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        load_mesh(tmp_path / name)
