"""Surface samples are uniform, reproducible and differentiable, and keep the contract."""

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

import vapgn_ops as ops
from tests.conftest import CUDA, needs_compiler
from tests.ops.meshes import make_grid, make_soup


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    """The default device. The op has no kernel, so one back end of each device is enough."""
    with torch.device(request.param):
        yield request.param


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_samples_are_uniform_over_faces_of_unequal_area(device, scale):
    vertices, faces = make_grid(4)
    points, normals, _ = ops.sample_surface(scale * vertices.square() / 16, faces, 40_000)
    cells = (4 * points[:, :2] / scale).long().clamp(max=3)
    counts = (cells[:, 0] * 4 + cells[:, 1]).bincount()
    assert ((counts - 2500).abs() < 200).all()  # four standard deviations
    assert torch.equal(normals, torch.tensor([0.0, 0, 1]).expand_as(normals))


def test_samples_lie_on_their_faces_and_avoid_padding_and_degenerate_faces(device):
    vertices, faces = make_soup(2, 6, torch.float64)
    faces = faces.repeat(2, 1, 1)
    faces[0, 0], faces[0, 5], faces[1, 2, 1], vertices[0, :3] = -1, -1, 6, torch.nan
    points, normals, face = ops.sample_surface(vertices, faces.int(), 3000)
    assert points.is_contiguous() and normals.is_contiguous()
    assert [row.unique().tolist() for row in face] == [[1, 2, 3, 4], [0, 1, 3, 4, 5]]
    assert torch.equal(ops.compute_point_mesh_distance(points, vertices, faces).face, face)
    lifted = ops.compute_point_mesh_distance(points + 1e-7 * normals, vertices, faces)
    assert_close(lifted.dist, torch.full_like(lifted.dist, 1e-14), rtol=1e-6, atol=0)


def test_a_generator_repeats_the_samples_and_their_gradients_are_exact(device):
    vertices, faces = make_soup(2, 3, torch.float64)

    def sample(vertices):
        generator = torch.Generator(device).manual_seed(1)
        return ops.sample_surface(vertices, faces, 7, generator=generator)[:2]

    assert gradcheck(sample, vertices.requires_grad_(), check_forward_ad=True, fast_mode=True)


def test_meshes_without_area_without_faces_and_with_nan(device):
    vertices = torch.eye(3, dtype=torch.float16).repeat(3, 1, 1)
    vertices[2, 0, 0] = torch.nan
    faces = torch.tensor([[[-1, -1, -1], [1, 1, 1]], [[-1, -1, -1]] * 2, [[1, 1, 2], [0, 1, 2]]])
    points, normals, face = ops.sample_surface(vertices, faces, 4)
    assert_close(points[0], torch.tensor([0.0, 1, 0]).expand(4, 3))
    assert not normals[0].any() and points[1:].isnan().all() and normals[1:].isnan().all()
    assert face.tolist() == [[1] * 4, [-1] * 4, [0] * 4]
    assert ops.sample_surface(vertices[0], faces[0, :0], 2).face.tolist() == [-1, -1]
    assert ops.sample_surface(vertices, faces, 0).points.shape == (3, 0, 3)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"faces\[1\] is \(0, 1, 3\) but there are 3 vertices"):
        ops.sample_surface(torch.eye(3), torch.tensor([[0, 1, 2], [0, 1, 3]]), 5)
    with pytest.raises(ValueError, match="count is -1"):
        ops.sample_surface(torch.eye(3), torch.tensor([[0, 1, 2]]), -1)


def test_vmap_is_a_batch():
    vertices, faces = make_soup(1, 5)
    generator = torch.Generator()

    def sample(vertices):
        return ops.sample_surface(vertices, faces, 9, generator=generator.manual_seed(0)).points

    actual = torch.func.vmap(sample, randomness="same")(torch.cat([vertices, 2 * vertices]))
    assert_close(actual, torch.stack([sample(vertices[0]), sample(2 * vertices[0])]))


@needs_compiler
def test_it_compiles_as_one_graph_that_gives_nan_for_a_bad_index():
    vertices, faces = make_soup(2, 5)
    faces = torch.stack([faces, faces + 1])
    compiled = torch.compile(ops.sample_surface, fullgraph=True, backend="eager")
    points = compiled(vertices, faces, 9).points
    assert ops.compute_point_mesh_distance(points[0], vertices[0], faces[0]).dist.max() < 1e-12
    assert points[1].isnan().all()
