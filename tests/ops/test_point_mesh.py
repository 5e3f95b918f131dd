"""The point-to-mesh distance: exactness, ties, the contract and gradients, on every back end."""

import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import grad, gradcheck
from torch.testing import assert_close

import vapgn_ops as ops
from tests.ops.meshes import compute_face_distances, make_grid, make_soup
from vapgn_ops.compat import kaolin
from vapgn_ops.testing import SIMD_LEVEL, SIMD_LEVELS, force_backend

search = ops.compute_point_mesh_distance
every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
every_metric = pytest.mark.parametrize("metric", ["squared", "euclidean"])


def compute_outputs_and_gradients(points, vertices, faces, **options):
    points, vertices = points.detach().requires_grad_(), vertices.detach().requires_grad_()
    result = search(points, vertices, faces, **options)
    weights = torch.arange(result.dist.numel(), device=points.device).view_as(result.dist) % 7 + 1
    return *result, *grad(result.dist, (points, vertices), weights.to(result.dist.dtype))


def assert_is_nearest(points, vertices, faces, result):
    """The tolerance is a few roundings of the distance plus the size of the largest face."""
    distances = compute_face_distances(points, vertices, faces)
    expected = distances.amin(1)
    corners = vertices.double()[faces]
    size = (corners - corners.roll(1, 1)).norm(dim=-1).max()
    tolerance = 8 * torch.finfo(result.dist.dtype).eps * (expected + size)
    offsets = corners[result.face] - points.double()[:, None]
    for actual in (
        result.dist,
        distances.gather(1, result.face[:, None])[:, 0],
        (result.barycentric[..., None] * offsets).sum(1).norm(dim=1),
    ):
        assert ((actual - expected).abs() <= tolerance).all()
    assert (result.barycentric >= 0).all()
    assert_close(result.barycentric.sum(1), torch.ones_like(result.dist))


def make_difficult_mesh(kind, face_count, dtype):
    a, b, c = make_soup(1, face_count, torch.float64)[0].view(-1, 3, 3).unbind(1)
    thickness = 10 ** (-8 * torch.rand(face_count, 1, dtype=a.dtype)) * torch.randn_like(a)
    corners = {
        "ordinary": (a, b, c),
        "slivers": (a, b, a.lerp(b, torch.rand_like(a[:, :1])) + thickness),
        "needles": (a, b, b + thickness),
        "segments": (a, b, a),
        "collinear": (a.round(), a.round() + 2 * b.round(), a.round() + b.round()),
        "points": (a, a, a),
        "long": (a, b.flip(0), c),
    }[kind]
    faces = torch.arange(3 * face_count).view(-1, 3)
    return torch.stack(corners, 1).flatten(0, 1).to(dtype), faces


@pytest.mark.parametrize(
    "kind", ["ordinary", "slivers", "needles", "segments", "collinear", "points", "long"]
)
@settings(max_examples=4)
@given(
    seed=st.integers(0, 2**31),
    face_count=st.integers(1, 70),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    offset=st.sampled_from([0, 5e6]),
)
def test_results_match_a_float64_brute_force(backend, kind, seed, face_count, dtype, offset):
    torch.manual_seed(seed)
    vertices, faces = make_difficult_mesh(kind, face_count, torch.float64)
    # On vertices, on edges, inside faces, near them and far away.
    weights = torch.rand(40, 3, 1).double() * (torch.rand(40, 3, 1) < 0.6)
    weights[:, 0] += weights.sum(1) == 0
    corners = vertices[faces[torch.randint(face_count, (40,))]]
    points = (weights / weights.sum(1, keepdim=True) * corners).sum(1)
    points += torch.randn(40, 3) * torch.tensor([0, 0, 1e-4, 0.1, 30]).repeat(8)[:, None]
    scale = 100 if offset else 1
    points, vertices = ((scale * t + offset).float().to(dtype) for t in (points, vertices))
    assert_is_nearest(points, vertices, faces, search(points, vertices, faces, metric="euclidean"))


@pytest.mark.parametrize(
    ("point_count", "face_count"), [(1, 1), (33, 32), (31, 33), (5, 1024), (40, 1025), (700, 17)]
)
@every_dtype
def test_sizes_around_tile_edges_have_the_bits_of_the_cpu(backend, point_count, face_count, dtype):
    vertices, faces = make_soup(1, face_count, dtype)
    points = torch.randn(1, point_count, 3, dtype=dtype)
    actual = compute_outputs_and_gradients(points, vertices, faces, metric="euclidean")
    assert_is_nearest(points[0], vertices[0], faces, ops.NearestFaces(*(t[0] for t in actual[:3])))
    with torch.device("cpu"), force_backend(SIMD_LEVEL):
        inputs = points.cpu(), vertices.cpu(), faces.cpu()
        expected = compute_outputs_and_gradients(*inputs, metric="euclidean")
    if "sse2" not in (backend, SIMD_LEVEL):  # which has no FMA
        assert_close(actual[:4], expected[:4], rtol=0, atol=0, check_device=False)
    assert_close(actual[3:], expected[3:], rtol=1e-4, atol=1e-3, check_device=False)


def test_a_tree_of_three_levels(backend):
    vertices, faces = make_grid(129)
    points = torch.rand(6, 3) * 129
    assert_close(search(points, vertices, faces, metric="euclidean").dist, points[:, 2])


def test_faces_that_share_the_nearest_edge_or_vertex_tie(backend):
    vertices = torch.randn(12, 3)
    faces = torch.rand(12, 12).argsort(1)[:, :3]
    faces = torch.cat([faces, faces.flip(1), faces.roll(1, 1)])
    points = torch.cat([vertices[faces[:, 0]], 5 * torch.randn(60, 3)])
    dist, face, barycentric = search(points, vertices, faces)
    is_in_face = (faces[face][:, None, :, None] == faces[:, None]).any(-1)
    has_feature = (is_in_face | (barycentric == 0)[:, None]).all(-1)
    assert torch.equal(face, has_feature.int().argmax(1))
    assert not dist[: len(faces)].any()


def test_a_ragged_batch_is_its_pairs(backend):
    vertices, faces = make_soup(3, 40)
    points, lengths, face_counts = torch.randn(3, 35, 3), [35, 0, 9], [3, 40, 33]
    faces = faces.repeat(3, 1, 1)
    for b in range(3):
        points[b, lengths[b] :] = vertices[b, 3 * face_counts[b] :] = torch.nan
        faces[b, face_counts[b] :] = -1
    actual = compute_outputs_and_gradients(points, vertices, faces, lengths=lengths)
    for b, (length, face_count) in enumerate(zip(lengths, face_counts, strict=True)):
        expected = search(points[b, :length], vertices[b], faces[b, :face_count].int())
        assert_close([t[b, :length] for t in actual[:3]], list(expected), rtol=0, atol=0)
        for tensor, padding in zip(actual, [0, -1, 0, 0], strict=False):
            assert (tensor[b, length:] == padding).all()
        assert actual[4][b].isfinite().all() and not actual[4][b, 3 * face_count :].any()


def test_padding_may_precede_faces(backend):
    [vertices], faces = make_soup(1, 5)
    points, padded = torch.randn(20, 3), torch.cat([torch.full((70, 3), -1), faces])
    expected, actual = search(points, vertices, faces), search(points, vertices, padded)
    assert torch.equal(actual.dist, expected.dist) and torch.equal(actual.face, expected.face + 70)


@pytest.mark.parametrize(("vertex_count", "face_count"), [(0, 0), (4, 0), (0, 3), (4, 40)])
def test_a_mesh_without_faces_is_infinitely_far(backend, vertex_count, face_count):
    dist, face, *zeros = compute_outputs_and_gradients(
        torch.randn(5, 3), torch.randn(vertex_count, 3), torch.full((face_count, 3), -1)
    )
    assert dist.isposinf().all() and (face == -1).all() and not any(t.any() for t in zeros)


@pytest.mark.parametrize(("batch", "point_count"), [(0, 4), (2, 0)])
def test_no_points(backend, batch, point_count):
    outputs = compute_outputs_and_gradients(
        torch.randn(batch, point_count, 3), *make_soup(batch, 4)
    )
    assert outputs[2].shape == (batch, point_count, 3) and not outputs[4].any()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("side", [0, 1])
def test_a_value_that_is_not_finite_invalidates_only_its_pair(backend, side, value):
    vertices, faces = make_soup(2, 6)
    inputs = torch.randn(2, 8, 3), vertices, faces[:5]
    expected = compute_outputs_and_gradients(*inputs, lengths=[7, 8])
    inputs[side][0, 4, 1] = value
    actual = compute_outputs_and_gradients(*inputs, lengths=[7, 8])
    assert_close([t[1] for t in actual], [t[1] for t in expected], rtol=0, atol=0)
    dist, face, barycentric, points_grad, vertices_grad = (t[0] for t in actual)
    assert all(t[:7].isnan().all() and not t[7:].any() for t in (dist, barycentric, points_grad))
    assert face.tolist() == [0] * 7 + [-1]
    assert vertices_grad[:15].isnan().all() and not vertices_grad[15:].any()

    def compute_loss(points, vertices):
        return search(points, vertices, inputs[2], lengths=[7, 8]).dist.sum()

    for transformed, kernel in zip(
        torch.func.grad(compute_loss, (0, 1))(*inputs[:2]), actual[3:], strict=True
    ):
        assert torch.equal(transformed.isnan(), kernel.isnan())


@pytest.mark.parametrize("row", [[0, 1, 12], [0, -1, 2], [-2, -2, -2], [2**32, 1, 2], None])
def test_an_index_or_length_out_of_range(backend, row):
    vertices, faces = make_soup(2, 4)
    points, faces, lengths = torch.randn(2, 5, 3), faces.repeat(2, 1, 1), [5, 5 if row else 6]
    if row:
        faces[1, 2] = torch.tensor(row)
    if backend in SIMD_LEVELS:
        with pytest.raises(ValueError, match=r"faces\[1, 2\] is" if row else r"lengths\[1\] is 6"):
            search(points, vertices, faces, lengths=lengths)
    else:
        dist, *_, points_grad, _ = compute_outputs_and_gradients(
            points, vertices, faces, lengths=lengths
        )
        assert all(t[0].isfinite().all() and t[1].isnan().all() for t in (dist, points_grad))


@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [(torch.float32, 80), (torch.float32, -80), (torch.float64, 600), (torch.float64, -600)],
)
def test_scales_whose_squares_are_out_of_range(backend, dtype, exponent):
    vertices, faces = make_soup(1, 20, dtype)
    points, scale = torch.randn(1, 9, 3, dtype=dtype), 2.0**exponent
    dist, *expected = compute_outputs_and_gradients(points, vertices, faces, metric="euclidean")
    actual = compute_outputs_and_gradients(
        points * scale, vertices * scale, faces, metric="euclidean"
    )
    assert_close(list(actual), [dist * scale, *expected], rtol=0, atol=0)


@every_metric
@every_dtype
def test_gradients_match_plain_torch(backend, metric, dtype):
    vertices, faces = make_grid(3, dtype)
    vertices, points = (
        vertices + 0.2 * torch.randn_like(vertices),
        1 + 2 * torch.randn(300, 3, dtype=dtype),
    )
    _, face, barycentric, *actual = compute_outputs_and_gradients(
        points, vertices, faces, metric=metric
    )
    points, vertices = points.double().requires_grad_(), vertices.double().requires_grad_()
    dist = (points - (barycentric[..., None] * vertices[faces[face]]).sum(1)).norm(dim=1)
    loss = (dist ** (2 if metric == "squared" else 1) * (torch.arange(300) % 7 + 1)).sum()
    tolerance = 2000 * torch.finfo(dtype).eps
    expected = list(grad(loss, (points, vertices)))
    assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


@every_metric
def test_gradients_match_finite_differences(metric):
    vertices, faces = make_soup(2, 3, torch.float64, size=1)
    inputs = torch.randn(2, 9, 3, dtype=torch.float64).requires_grad_(), vertices.requires_grad_()
    assert gradcheck(lambda p, v: search(p, v, faces, metric=metric).dist, inputs)


@every_metric
def test_the_gradient_is_0_at_zero_distance(backend, metric):
    vertices, faces = make_grid(2)
    points = torch.tensor([[1, 1, 0], [0.5, 1, 0], [0.75, 0.25, 0]])
    dist, _, _, *gradients = compute_outputs_and_gradients(points, vertices, faces, metric=metric)
    assert not any(t.any() for t in (dist, *gradients))


def test_an_underflow_below_the_rounding_of_a_face_is_zero_distance(backend):
    """Such queries are common on rotated meshes, and must not each scan every face."""
    points = torch.tensor([[0.75, 0.25, 1e-25]])
    dist, _, _, *gradients = compute_outputs_and_gradients(
        points, *make_grid(2), metric="euclidean"
    )
    assert not any(t.any() for t in (dist, *gradients))


@pytest.mark.parametrize("side", [0, 1])
def test_one_gradient_after_the_outputs_were_edited(backend, side):
    *inputs, faces = torch.randn(1, 9, 3), *make_soup(1, 4)
    expected = compute_outputs_and_gradients(*inputs, faces)[3 + side]
    inputs[side].requires_grad_()
    dist, face, barycentric = search(*inputs, faces)
    assert not barycentric.requires_grad
    face.zero_(), barycentric.zero_()
    assert torch.equal(grad(dist.mul_(torch.arange(9) % 7 + 1).sum(), inputs[side])[0], expected)


def test_half_precision_and_strided_inputs_compute_in_float32(backend):
    vertices, faces = make_soup(2, 9, torch.float16)
    points = torch.randn(2, 3, 8).bfloat16().mT
    actual = compute_outputs_and_gradients(points, vertices, faces.T.contiguous().T)
    *results, points_grad, vertices_grad = compute_outputs_and_gradients(
        points.float(), vertices.float(), faces
    )
    assert_close(
        list(actual), [*results, points_grad.bfloat16(), vertices_grad.half()], rtol=0, atol=0
    )


def test_results_do_not_depend_on_the_thread_count(set_thread_count):
    inputs = torch.randn(1, 9000, 3), *make_soup(1, 9000, size=0.05)
    set_thread_count(1)
    expected = compute_outputs_and_gradients(*inputs)
    set_thread_count(3)
    assert_close(compute_outputs_and_gradients(*inputs), expected, rtol=0, atol=0)


@every_dtype
def test_an_index_is_a_copy_that_gradients_pass_through(backend, dtype):
    vertices, faces = make_soup(2, 50)
    points = torch.randn(2, 20, 3, dtype=dtype)
    expected = search(points, vertices.requires_grad_(), faces, lengths=[20, 4])
    [expected_grad] = grad(expected.dist.sum(), vertices)
    index = ops.MeshIndex(vertices, faces)
    vertices.detach().zero_(), faces.zero_()
    actual = index.query(points, lengths=[20, 4])
    assert_close(actual, expected, rtol=0, atol=0)
    assert torch.equal(grad(actual.dist.sum(), vertices)[0], expected_grad)
    assert torch.equal(pickle.loads(pickle.dumps(index)).query(points).dist[0], expected.dist[0])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"points": torch.zeros(2, 3, 9)}, ValueError, r"did you mean points.transpose\(1, 2\)"),
        ({"points": torch.zeros(5, 3)}, ValueError, "both must have a batch axis"),
        ({"vertices": torch.zeros(2, 5, 2)}, ValueError, "vertices .* must have 3 coordinates"),
        ({"faces": torch.zeros(4, 3)}, TypeError, "faces has dtype torch.float32"),
        ({"faces": torch.zeros(4, 4).long()}, ValueError, r"must be \(F, 3\) or \(2, F, 3\)"),
        ({"faces": torch.zeros(3, 4, 3).long()}, ValueError, r"must be \(F, 3\) or \(2, F, 3\)"),
        ({"faces": torch.zeros(1, 3).long().expand(2**28, 3)}, ValueError, "the limit is"),
        ({"faces": [[0, 1, 2]]}, TypeError, "faces is a list"),
        ({"metric": "manhattan"}, ValueError, "metric is 'manhattan'"),
    ],
)
def test_a_bad_argument_is_named(changes, error, message):
    vertices, faces = make_soup(2, 4)
    with pytest.raises(error, match=message):
        search(**{"points": torch.zeros(2, 5, 3), "vertices": vertices, "faces": faces} | changes)


def test_kaolin_reports_each_region():
    triangle = torch.tensor([[0.0, 0, 0], [4, 0, 0], [0, 4, 0]])
    points = torch.tensor([[1.0, 1], [-1, -1], [5, -1], [-1, 5], [2, -1], [3, 3], [-1, 2]])
    points = torch.nn.functional.pad(points, (0, 1), value=1)
    face_vertices = torch.stack([triangle + 100, triangle])[None].requires_grad_()
    dist, face, region = kaolin.point_to_mesh_distance(points[None], face_vertices)
    assert dist.tolist() == [[1, 3, 3, 3, 2, 3, 2]] and face.tolist() == [[1] * 7]
    assert_close(region, torch.arange(7, dtype=torch.int32)[None])
    assert grad(dist.sum(), face_vertices)[0][0, :, :, 2].sum(1).tolist() == [0, -14]
