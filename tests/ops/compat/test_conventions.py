"""The drop-in modules: one example in every convention, each peer's quirks, and real peers."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.autograd import grad
from torch.nn.functional import cosine_similarity
from torch.testing import assert_close

import vapgn_ops as ops
from tests.conftest import on_real_devices
from vapgn_ops.compat import chamfer3d, chamferdist, chrdiller, dcd, kaolin, pointr, pytorch3d


def make_example():
    """The nearest distances are (5, 2) from x and (5, 2, 10) from y."""
    x = torch.tensor([[[1.0, 0, 0], [1, 0, 12]]])
    return x, torch.tensor([[[4.0, 4, 0], [1, 0, 14], [1, 6, 20]]])


CONVENTIONS = {
    "pytorch3d": (lambda x, y: pytorch3d.chamfer_distance(x, y)[0], 57.5),
    "pytorch3d norm 1": (lambda x, y: pytorch3d.chamfer_distance(x, y, norm=1)[0], 12.1667),
    "pytorch3d sum": (lambda x, y: pytorch3d.chamfer_distance(x, y, point_reduction="sum")[0], 158),
    "pytorch3d max": (lambda x, y: pytorch3d.chamfer_distance(x, y, point_reduction="max")[0], 100),
    "pytorch3d one way": (
        lambda x, y: pytorch3d.chamfer_distance(x, y, single_directional=True)[0],
        14.5,
    ),
    "kaolin": (lambda x, y: kaolin.chamfer_distance(x, y), 57.5),
    "kaolin weighted": (lambda x, y: kaolin.chamfer_distance(x, y, 2, 0.5), 50.5),
    "kaolin not squared": (lambda x, y: kaolin.chamfer_distance(x, y, squared=False), 9.1667),
    "chamferdist": (lambda x, y: chamferdist.ChamferDistance()(x, y), 29),
    "chamferdist both": (lambda x, y: chamferdist.ChamferDistance()(x, y, bidirectional=True), 158),
    "grnet": (lambda x, y: pointr.ChamferDistance()(x, y), 57.5),
    "pointr L2": (lambda x, y: pointr.ChamferDistanceL2()(x, y), 57.5),
    "pointr L2 split": (lambda x, y: pointr.ChamferDistanceL2_split()(x, y)[1], 43),
    "pointr L1": (lambda x, y: pointr.ChamferDistanceL1()(x, y), 4.5833),
    "pointr L1_PM": (lambda x, y: pointr.ChamferDistanceL1_PM()(x, y), 3.5),
    "dcd": (lambda x, y: dcd.calc_dcd(x, y, alpha=0.01)[0], 0.3493),
    "dcd cd_p": (lambda x, y: dcd.calc_dcd(x, y)[1], 4.5833),
    "dcd cd_t": (lambda x, y: dcd.calc_dcd(x, y)[2], 57.5),
    "occupancy networks L1": (lambda x, y: ops.point_metrics(x, y).chamfer_l1, 4.5833),
    "occupancy networks L2": (lambda x, y: ops.point_metrics(x, y).chamfer_l2, 28.75),
}


@pytest.mark.parametrize(("call", "value"), CONVENTIONS.values(), ids=CONVENTIONS)
def test_the_example_in_each_convention(backend, call, value):
    assert call(*make_example()).item() == pytest.approx(value, abs=5e-5)


def test_per_point_results_keep_their_order_and_dtype(backend):
    x, y = make_example()
    squares = [[[25, 4]], [[25, 4, 100]]]
    for call in chrdiller.ChamferDistance(), pointr.ChamferFunction.apply:
        assert [value.tolist() for value in call(x, y)] == squares
    results = chamfer3d.chamfer_3DDist()(x, y)
    assert [value.tolist() for value in results] == [*squares, [[0, 1]], [[0, 1, 1]]]
    raw = dcd.calc_dcd(x, y, return_raw=True)[3:]
    assert_close(raw, [results[i] for i in (1, 0, 3, 2)])
    assert results[2].dtype == torch.int32
    dist, index = kaolin.sided_distance(x.half(), y.half())
    assert (dist.tolist(), dist.dtype, index.dtype) == (squares[0], torch.float16, torch.int64)
    planar = chamfer3d.chamfer_2DDist()(torch.zeros(1, 1, 2), torch.tensor([[[3.0, 4], [1, 0]]]))
    assert (planar[0].item(), planar[2].item()) == (1, 1)


def test_f_scores_keep_their_quirks(backend):
    x, y = make_example()
    truth, origins = torch.tensor([[[0.0, 0, 0], [9, 0, 0]]]), torch.zeros(1, 3, 3)
    assert kaolin.f_score(truth, origins, 0.5).item() == pytest.approx(6 / 7)
    assert kaolin.f_score(truth, origins, 9).item() == pytest.approx(1)
    squares = chrdiller.ChamferDistance()(x, y)
    assert [v.item() for v in chamfer3d.fscore(*squares, 25)] == pytest.approx([0.4, 1 / 2, 1 / 3])
    assert chamfer3d.fscore(*squares)[0] == 0


def test_kaolin_iou_counts_every_nonzero_value(backend):
    x, y = make_example()
    pred = torch.tensor([[0.1, -1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]).view(3, 1, 2, 2)
    gt = torch.tensor([[7, 0, 7, 0], [0, 0, 0, 0], [1, 0, 0, 0]]).view(3, 1, 2, 2)
    assert_close(kaolin.iou(pred, gt), torch.tensor([1 / 3, torch.nan, 1]), equal_nan=True)
    with pytest.raises(RuntimeError, match=r"size \[1, 3, 3\], but got tensor of size \[2, 3, 3\]"):
        kaolin.sided_distance(x, y.expand(2, 3, 3))


def test_pointr_ignores_points_that_sum_to_zero_in_a_batch_of_one(backend):
    x, y = make_example()
    padded = torch.cat([x, torch.tensor([[[50.0, -50, 0]]])], 1)
    loss = pointr.ChamferDistanceL2(ignore_zeros=True)
    assert loss(padded, y) == 57.5
    assert loss(padded.repeat(2, 1, 1), y.repeat(2, 1, 1)) == pointr.ChamferDistanceL2()(padded, y)


def test_dcd_options_and_its_gradient_where_points_coincide(backend):
    x, y = make_example()
    weights = [1 / (1 + 1e-6), 1 / (1 + 1e-6)], 1.5 / (np.array([1, 2, 2]) ** 0.5 + 1e-6)
    sides = [
        1 - np.exp(-0.01 * np.array(d)) * w
        for d, w in zip([[25, 4], [25, 4, 100]], weights, strict=True)
    ]
    actual = dcd.calc_dcd(x, y, alpha=0.01, n_lambda=0.5, non_reg=True)[0]
    assert actual.item() == pytest.approx((sides[0].mean() + sides[1].mean()) / 2)
    points = x.clone().requires_grad_()
    assert not grad(sum(dcd.calc_dcd(points, x)), points)[0].any()


@pytest.mark.skipif(torch.__version__ < "2.2", reason="needs float16 autocast on the CPU")
def test_half_points_under_autocast_do_not_overflow(backend):
    x = torch.zeros(1, 1, 3, dtype=torch.float16, requires_grad=True)
    with torch.autocast(x.device.type, torch.float16):
        dist = ops.chamfer(x, torch.tensor([[[300.0, 0, 0]]])).x_dist
    assert_close(dist, torch.tensor([[90000.0]]))
    assert_close(grad(dist.sum(), x)[0], torch.tensor([[[-600, 0, 0]]], dtype=torch.float16))


def compute_reference_pytorch3d(
    clouds, weights, batch_reduction, point_reduction, norm, single_directional, abs_cosine
):
    """Pair by pair, on unpadded (points, normals)."""
    losses = []
    for x, y in clouds:
        sides = []
        for (queries, normals), (targets, target_normals) in [(x, y), (y, x)][
            : 2 - single_directional
        ]:
            distances, nearest = (queries[:, None] - targets).abs().pow(norm).sum(2).min(1)
            cosine = cosine_similarity(normals, target_normals[nearest], eps=1e-6)
            terms = torch.stack([distances, 1 - (cosine.abs() if abs_cosine else cosine)])
            sides.append(terms.mean(1) if point_reduction == "mean" else terms.sum(1))
        losses.append(sum(sides))
    losses = torch.stack(losses, 1) * weights
    return (
        losses
        if batch_reduction is None
        else losses.sum(1) / (weights.sum() if batch_reduction == "mean" else 1)
    )


@pytest.mark.parametrize(
    "options",
    list(itertools.product(["mean", "sum", None], ["mean", "sum"], [1, 2], *[[False, True]] * 2)),
)
def test_pytorch3d_with_lengths_normals_and_weights(backend, options):
    leaves = x, y, u, v = [
        torch.randn(3, n, 3, dtype=torch.float64, requires_grad=True) for n in (9, 7, 9, 7)
    ]
    n, m, weights = (
        torch.tensor([9, 4, 1]),
        torch.tensor([2, 7, 5]),
        torch.rand(3, dtype=torch.float64),
    )
    pairs = [[(x[b, : n[b]], u[b, : n[b]]), (y[b, : m[b]], v[b, : m[b]])] for b in range(3)]
    expected = compute_reference_pytorch3d(pairs, weights, *options)
    cloud = SimpleNamespace(
        points_padded=lambda: x, num_points_per_cloud=lambda: n, normals_padded=lambda: u
    )
    actual = torch.stack(pytorch3d.chamfer_distance(cloud, y, None, m, None, v, weights, *options))
    assert_close(actual, expected)
    assert_close(grad(actual.sum(), leaves), grad(expected.sum(), leaves))
    assert_close(
        pytorch3d.chamfer_distance(x, y, n, m, None, None, weights, *options), (expected[0], None)
    )


def test_pytorch3d_without_reduction_and_with_empty_clouds(backend):
    x, y = make_example()
    unreduced = {"point_reduction": None, "batch_reduction": None}
    (from_x, from_y), _ = pytorch3d.chamfer_distance(x, y, weights=torch.tensor([2.0]), **unreduced)
    assert (from_x.tolist(), from_y.tolist()) == ([[50, 8]], [[50, 8, 200]])
    from_x, _ = pytorch3d.chamfer_distance(x, y, single_directional=True, **unreduced)
    assert from_x.tolist() == [[25, 4]]
    points, targets = torch.zeros(2, 4, 3, requires_grad=True), torch.ones(2, 5, 3)
    losses, _ = pytorch3d.chamfer_distance(
        points, targets, torch.tensor([0, 2]), batch_reduction=None
    )
    assert losses.tolist() == [0, 6]
    assert pytorch3d.chamfer_distance(points[:, :0], targets)[0] == 0
    assert pytorch3d.chamfer_distance(points[:0], targets[:0])[0] == 0
    for loss in pytorch3d.chamfer_distance(points, targets, weights=torch.zeros(2)):
        assert loss == 0 and loss.requires_grad


X, Y = make_example()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_reduction": "max"}, "batch_reduction must be one of"),
        ({"point_reduction": "min"}, "point_reduction must be one of"),
        ({"point_reduction": None}, "Batch reduction must be None"),
        ({"point_reduction": "max", "x_normals": X, "y_normals": Y}, "Normals must be None"),
        ({"norm": 3}, "Support for 1 or 2 norm"),
        ({"weights": -torch.ones(1)}, "negative"),
        ({"weights": torch.ones(2)}, "weights must be of shape"),
        ({"x": X[0]}, "Expected points to be of shape"),
        ({"x": [1, 1, 1]}, "Pointclouds objects or torch.Tensor"),
        ({"x_lengths": torch.tensor([1, 2])}, "Expected lengths to be of shape"),
        ({"x_normals": X[None]}, "Expected normals to be of shape"),
    ],
)
def test_pytorch3d_refuses_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        pytorch3d.chamfer_distance(**{"x": X, "y": Y} | options)


def test_pytorch3d_knn_pads_with_zeros(backend):
    x, y = make_example()
    lengths = torch.tensor([1]), torch.tensor([2])
    dists, idx, knn = pytorch3d.knn_points(x.flip(1), y, *lengths, K=3, return_nn=True)
    assert dists.tolist() == [[[4, 169, 0], [0, 0, 0]]] and idx.tolist() == [[[1, 0, 0], [0, 0, 0]]]
    assert knn[0, 0].tolist() == [[1, 0, 14], [4, 4, 0], [0, 0, 0]]
    assert pytorch3d.knn_points(x, y, K=4).dists[0, 0].tolist() == [25, 196, 436, 0]


@pytest.mark.parametrize(
    "options",
    list(
        itertools.product(
            [(False, False), (False, True), (True, False)], *[["mean", "sum", None]] * 2
        )
    ),
)
def test_against_the_real_chamferdist(backend, options):
    peer = pytest.importorskip("chamferdist")
    leaves = [torch.randn(3, 60, 3, requires_grad=True) for _ in "xy"]
    actual = chamferdist.ChamferDistance()(*leaves, *options[0], *options[1:])
    with torch.device("cpu"):  # the peer may have been built without CUDA
        expected = peer.ChamferDistance()(
            *(leaf.cpu() for leaf in leaves), *options[0], *options[1:]
        )
    assert_close(actual.cpu(), expected)
    assert_close(grad(actual.sum(), leaves), grad(expected.sum(), leaves))


@on_real_devices
def test_against_the_real_point_cloud_utils(device):
    pcu = pytest.importorskip("point_cloud_utils")
    x, y = (torch.rand(size, 3, dtype=torch.float64, device=device) for size in (3000, 4000))
    a, b = x.cpu().numpy(), y.cpu().numpy()
    assert kaolin.chamfer_distance(x[None], y[None], squared=False).item() == pytest.approx(
        pcu.chamfer_distance(a, b), 1e-12
    )
    assert ops.point_metrics(x, y).hausdorff.item() == pytest.approx(
        pcu.hausdorff_distance(a, b), 1e-12
    )
    assert np.array_equal(
        pytorch3d.knn_points(x[None], y[None], K=5).idx[0].cpu(),
        pcu.k_nearest_neighbors(a, b, 5)[1],
    )
