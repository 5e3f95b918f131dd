"""pointnet2_ops, knn_cuda and simple_knn, against their definitions in plain torch."""

import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

from vapgn_ops.compat.knn_cuda import KNN
from vapgn_ops.compat.pointnet2_ops import _ext, pointnet2_modules
from vapgn_ops.compat.pointnet2_ops import pointnet2_utils as utils
from vapgn_ops.compat.simple_knn import distCUDA2


def compute_squares(x, y):
    return (x[..., None, :] - y[..., None, :, :]).square().sum(-1)


def sample_like_peer(cloud, count):
    is_candidate = cloud.square().sum(1) > 1e-3
    rows, distances = [0], torch.full_like(cloud[:, 0], torch.inf)
    while len(rows) < count:
        distances = distances.minimum((cloud - cloud[rows[-1]]).square().sum(1))
        scores = torch.where(is_candidate, distances, -1).tolist()
        rows.append(scores.index(max(scores)))
    return rows


@pytest.mark.parametrize("count", [1, 5, 30, 50])
def test_sampling_skips_padding_and_repeats_when_points_run_out(backend, count):
    xyz = torch.randint(-1, 2, (4, 40, 3)).float()  # at most 27 distinct points
    xyz[1, :3], xyz[2] = 1 / 64, 0  # within the padding radius, and with exact squares
    xyz[3] = torch.randint(-99, 99, (40, 3))
    rows = utils.furthest_point_sample(xyz.requires_grad_(), count)
    assert rows.dtype == torch.int32
    assert rows.tolist() == [sample_like_peer(cloud, count) for cloud in xyz.detach()]


def test_ball_query_repeats_the_first_row_found(backend):
    xyz = torch.tensor([[[9.0, 0, 0], [1, 0, 0], [2, 0, 0], [0, 0, 0]]])
    centres = torch.tensor([[[0.0, 0, 0], [50, 0, 0]]])
    expected = torch.tensor([[[1, 3, 1], [0, 0, 0]]], dtype=torch.int32)
    assert_close(utils.ball_query(2, 3, xyz, centres), expected)
    assert_close(_ext.ball_query(centres, xyz, 2, 3), expected)

    features = torch.tensor([[[10.0, 11, 12, 13]]])
    grouped = utils.QueryAndGroup(2, 3)(xyz, centres, features)
    assert grouped.shape == (1, 4, 2, 3)
    assert grouped[0, [0, 3]].tolist() == [[[1, 0, 1], [-41] * 3], [[11, 13, 11], [10] * 3]]
    assert_close(utils.QueryAndGroup(2, 3, use_xyz=False)(xyz, centres, features), grouped[:, 3:])
    assert_close(utils.QueryAndGroup(2, 3)(xyz, centres), grouped[:, :3])
    assert utils.GroupAll()(xyz, None, features)[0, :, 0, 0].tolist() == [9, 0, 0, 10]


def test_three_nn_has_no_gradient_and_pads_with_row_0(backend):
    unknown, known = torch.zeros(1, 1, 3, requires_grad=True), torch.eye(3)[None, :2]
    known[0, 0] *= 3
    dist, idx = utils.three_nn(unknown, known)
    assert (dist.tolist(), idx.tolist()) == ([[[1, 3, torch.inf]]], [[[1, 0, 0]]])
    assert idx.dtype == torch.int32 and not dist.requires_grad
    assert_close(_ext.three_nn(unknown, known), (dist.square(), idx))


def test_gathering_and_the_raw_gradients_match_indexing():
    features, weight = torch.randn(2, 4, 9, requires_grad=True), torch.rand(2, 5, 3)
    idx = torch.randint(9, (2, 5, 3), dtype=torch.int32)
    expected = torch.stack([f[:, i.long()] for f, i in zip(features, idx, strict=True)])
    assert_close(utils.gather_operation(features, idx[..., 0]), expected[..., 0])

    grouped, grad_output = utils.grouping_operation(features, idx), torch.randn_like(expected)
    assert_close(grouped, expected)
    grouped -= 1  # as callers do
    assert_close(
        grad(grouped, features, grad_output)[0], _ext.group_points_grad(grad_output, idx, 9)
    )
    assert not _ext.group_points(features, idx)._is_view()

    interpolated = utils.three_interpolate(features, idx, weight.requires_grad_())
    assert_close(interpolated, (expected * weight[:, None]).sum(3))
    assert_close(
        grad(interpolated, (features, weight), grad_output[..., 0], allow_unused=True),
        (_ext.three_interpolate_grad(grad_output[..., 0], idx, weight, 9), None),
    )


def test_the_layers_have_the_peers_parameter_names_and_train(backend):
    encoder = pointnet2_modules.PointnetSAModuleMSG(4, [0.3, 0.9], [2, 5], [[2, 6], [2, 7, 8]])
    pool = pointnet2_modules.PointnetSAModule([14, 3], bn=False)
    decoder = pointnet2_modules.PointnetFPModule([16, 5])
    assert encoder.state_dict()["mlps.1.3.weight"].shape == (8, 7, 1, 1)
    assert list(pool.state_dict()) == ["mlps.0.0.weight", "mlps.0.0.bias"]
    assert "mlp.1.running_mean" in decoder.state_dict()

    xyz, features = torch.rand(2, 20, 3), torch.randn(2, 2, 20, requires_grad=True)
    centres, encoded = encoder(xyz, features)
    assert centres.shape == (2, 4, 3) and torch.equal(centres[:, 0], xyz[:, 0])
    assert pool(centres, encoded)[1].shape == (2, 3, 1)
    decoded = decoder(xyz, centres, features, encoded)
    assert decoded.shape == (2, 5, 20) and grad(decoded.square().sum(), features)[0].any()


@pytest.mark.parametrize("dim", [3, 6])
def test_knn_cuda_in_both_layouts(backend, dim):
    ref, query = torch.rand(2, 40, dim, requires_grad=True), torch.rand(2, 7, dim).double()
    squares, rows = compute_squares(query.float(), ref.detach()).topk(4, largest=False)
    assert_close(KNN(4, transpose_mode=True)(ref, query), (squares.sqrt(), rows))
    dist, idx = KNN(k=4)(ref.mT, query.mT)
    assert_close((dist, idx), (squares.sqrt().mT, rows.mT))
    assert idx.is_contiguous() and not dist.requires_grad


def test_simple_knn_counts_duplicates_but_not_the_row_itself(backend):
    points = torch.rand(50, 3)
    points[1:3] = points[0]
    squares = compute_squares(points, points).fill_diagonal_(torch.inf)
    assert_close(distCUDA2(points), squares.topk(3, largest=False).values.mean(1))
