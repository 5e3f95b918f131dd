"""The compiled Chamfer modules, and the searches and sampling of PyTorch3D and Kaolin."""

import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

import vapgn_ops as ops
from vapgn_ops.compat import chamfer3d, chrdiller, dcd, kaolin, pointr, pytorch3d


def test_the_raw_modules_give_the_results_and_gradients_of_chamfer(backend):
    x, y = (torch.randn(2, size, 3, requires_grad=True) for size in (9, 14))
    expected = ops.chamfer(x, y)
    weights = [torch.randn_like(dist) for dist in expected[:2]]
    gradients = grad(expected[:2], (x, y), weights)
    results = (*expected[:2], expected.x_index.int(), expected.y_index.int())

    assert_close(pointr.forward(x, y), results)
    assert_close(pointr.backward(x, y, *results[2:], *weights), gradients, rtol=0, atol=0)
    outputs = [torch.zeros_like(result) for result in results]
    sums = [torch.ones_like(x), torch.ones_like(y)]
    assert chamfer3d.forward(x, y, *outputs) == 1
    assert chamfer3d.backward(x, y, *sums, *weights, *outputs[2:]) == 1
    assert_close((outputs, sums), (results, [gradient + 1 for gradient in gradients]))
    assert_close(chamfer3d.chamfer_3DFunction.apply(x, y), results)
    assert_close(chrdiller.ChamferDistanceFunction.apply(x, y), results[:2])


def test_an_infinite_raw_gradient_affects_only_the_rows_of_its_edge(backend):
    x, y = torch.eye(3)[None], torch.eye(3)[None] * torch.tensor([1, 2, 2])
    dist1, dist2, *indices = pointr.forward(x, y)
    gradients = pointr.backward(x, y, *indices, 0.5 / dist1.sqrt(), torch.ones_like(dist2))
    for gradient in gradients:
        assert gradient[0].isfinite().all(1).tolist() == [False, True, True]


def test_calc_cd(backend):
    output, gt = torch.tensor([[[0.0, 0, 0], [0, 0, 4]]]), torch.zeros(1, 1, 3)
    cd_p, cd_t, f_score, dist1, *_ = dcd.calc_cd(output, gt, calc_f1=True, return_raw=True)
    assert [cd_p.item(), cd_t.item(), f_score.item()] == pytest.approx([1, 8, 2 / 3])
    assert dist1.tolist() == [[0]]
    assert [v.tolist() for v in dcd.calc_cd(output, gt, separate=True)] == [[[0], [2]], [[0], [8]]]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_kaolin_takes_integer_clouds(backend, dtype):
    p1, p2 = torch.tensor([[[1, 2, 3]]]), torch.tensor([[[9, 9, 9], [0, 0, 0]]])
    dist, index = kaolin.sided_distance(p1.to(dtype), p2.to(dtype))
    assert (dist.item(), dist.dtype, index.item()) == (14, dtype, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_pytorch3d_never_finds_an_infinite_target(backend, dtype):
    p1 = torch.zeros(1, 1, 3, dtype=dtype, requires_grad=True)
    p2 = torch.tensor([[[torch.inf] * 3, [0, 2, 0], [-torch.inf, 0, 0], [1, 0, 0]]], dtype=dtype)
    dists, idx, _ = pytorch3d.knn_points(p1, p2, K=3)
    assert dists.tolist() == [[[1, 4, torch.inf]]] and idx[0, 0, :2].tolist() == [3, 1]
    assert grad(pytorch3d.knn_points(p1, p2, K=2).dists.sum(), p1)[0].tolist() == [[[-2, -4, 0]]]


def test_pytorch3d_has_no_normals_loss_for_the_maximum_with_zero_weights(backend):
    x = torch.rand(2, 4, 3)
    assert pytorch3d.chamfer_distance(x, x, weights=torch.zeros(2), point_reduction="max") == (
        0,
        None,
    )


def test_pytorch3d_ball_query_pads_with_0_and_minus_1(backend):
    p1 = torch.zeros(1, 2, 2, requires_grad=True)
    p2 = torch.tensor([[[0.0, 2], [3, 4], [1, 0], [0, 0]]])
    dists, idx, knn = pytorch3d.ball_query(p1, p2, torch.tensor([1]), torch.tensor([3]), 3, 5.0)
    assert dists.tolist() == [[[4, 1, 0], [0, 0, 0]]] and idx.tolist() == [[[0, 2, -1], [-1] * 3]]
    assert knn[0, 0].tolist() == [[0, 2], [1, 0], [0, 0]] and not knn[0, 1].any()
    assert grad(dists.sum(), p1)[0].tolist() == [[[-2, -4], [0, 0]]]
    assert pytorch3d.ball_query(p1, p2, return_nn=False).knn is None


def test_pytorch3d_sampling_takes_a_count_for_each_cloud(backend):
    points = torch.tensor([[0.0], [1], [4], [9]]).double().expand(2, 4, 1).requires_grad_()
    samples, idx = pytorch3d.sample_farthest_points(points, torch.tensor([4, 2]), K=[2, 3])
    assert idx.tolist() == [[0, 3, -1], [0, 1, -1]]
    assert_close(samples[..., 0], torch.tensor([[0.0, 9, 0], [0, 1, 0]]))
    assert grad(samples.sum(), points)[0][..., 0].tolist() == [[1, 0, 0, 1], [1, 1, 0, 0]]
    lengths = torch.full((40,), 3)
    _, idx = pytorch3d.sample_farthest_points(torch.rand(40, 9, 3), lengths, 2, True)
    assert set(idx[:, 0].tolist()) == {0, 1, 2}
    with pytest.raises(ValueError, match="K and points must have"):
        pytorch3d.sample_farthest_points(points, K=[1, 2, 3])
