"""Every tensor argument of every public function: unreadable tensors, and NumPy arrays."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import vapgn_ops as ops
from tests.ops.test_pytorch import every_differentiable_op, make_clouds
from vapgn_ops.compat import chamfer3d, chamferdist, chrdiller, dcd, kaolin, pointr, pytorch3d

CLOUD, LENGTHS = torch.arange(12.0).view(1, 4, 3), torch.tensor([4])
PAIR = {"x": CLOUD, "y": CLOUD, "x_lengths": LENGTHS, "y_lengths": LENGTHS}
XYZ, P1_P2 = {"xyz1": CLOUD, "xyz2": CLOUD}, {"p1": CLOUD, "p2": CLOUD}
MESH = {"vertices": CLOUD, "faces": torch.zeros(2, 3, dtype=torch.int64)}
CALLS = {
    "chamfer": (ops.chamfer, PAIR),
    "chamfer_distance": (ops.chamfer_distance, PAIR),
    "knn": (ops.knn, PAIR),
    "query_ball": (lambda **arguments: ops.query_ball(**arguments, radius=1.0, k=2), PAIR),
    "sample_farthest_points": (
        lambda **arguments: ops.sample_farthest_points(**arguments, k=2),
        {"x": CLOUD, "lengths": LENGTHS, "start": LENGTHS - 1},
    ),
    "compute_emd": (ops.compute_emd, {"x": CLOUD, "y": CLOUD, "lengths": LENGTHS}),
    "compute_generation_metrics": (
        ops.compute_generation_metrics,
        {"samples": CLOUD, "references": CLOUD},
    ),
    "PointIndex": (ops.PointIndex, {"y": CLOUD, "lengths": LENGTHS}),
    "query": (lambda **k: ops.PointIndex(CLOUD).query(**k), {"x": CLOUD, "x_lengths": LENGTHS}),
    "pairwise_chamfer": (ops.pairwise_chamfer, {"xs": CLOUD, "ys": CLOUD}),
    "point_metrics": (
        ops.point_metrics,
        dict.fromkeys(["prediction", "target", "prediction_normals", "target_normals"], CLOUD)
        | dict.fromkeys(["prediction_lengths", "target_lengths", "thresholds"], LENGTHS),
    ),
    "compute_point_mesh_distance": (
        ops.compute_point_mesh_distance,
        MESH | {"points": CLOUD, "lengths": LENGTHS},
    ),
    "MeshIndex": (ops.MeshIndex, MESH),
    "sample_surface": (lambda **arguments: ops.sample_surface(**arguments, count=2), MESH),
    "voxel_bce": (ops.voxel_bce, {"logits": CLOUD.mT, "target": CLOUD.mT, "pos_weight": LENGTHS}),
    "voxel_iou": (
        lambda **arguments: ops.voxel_iou(**arguments, from_logits=True),
        {"prediction": CLOUD.mT, "target": CLOUD.mT, "threshold": torch.ones(2)},
    ),
    "chamfer3d": (chamfer3d.chamfer_3DDist(), {"input1": CLOUD, "input2": CLOUD}),
    "chamfer3d.fscore": (chamfer3d.fscore, {"dist1": CLOUD[0], "dist2": CLOUD[0]}),
    "chamferdist": (chamferdist.ChamferDistance(), {"source_cloud": CLOUD, "target_cloud": CLOUD}),
    "chrdiller": (chrdiller.ChamferDistance(), XYZ),
    "dcd": (dcd.calc_dcd, {"x": CLOUD.half(), "gt": CLOUD.half()}),
    "kaolin.sided_distance": (kaolin.sided_distance, P1_P2),
    "kaolin.chamfer_distance": (kaolin.chamfer_distance, P1_P2),
    "kaolin.f_score": (kaolin.f_score, {"gt_points": CLOUD, "pred_points": CLOUD}),
    "kaolin.point_to_mesh_distance": (
        kaolin.point_to_mesh_distance,
        {"pointclouds": CLOUD, "face_vertices": torch.ones(1, 2, 3, 3)},
    ),
    "kaolin.iou": (kaolin.iou, {"pred": CLOUD, "gt": CLOUD}),
    "pointr.ChamferFunction": (pointr.ChamferFunction.apply, XYZ),
    "pointr.ChamferDistanceL1": (pointr.ChamferDistanceL1(ignore_zeros=True), XYZ),
    "pytorch3d.knn_points": (
        pytorch3d.knn_points,
        P1_P2 | {"lengths1": LENGTHS, "lengths2": LENGTHS},
    ),
    "pytorch3d.knn_gather": (
        pytorch3d.knn_gather,
        {"x": CLOUD, "idx": torch.zeros(1, 2, 2, dtype=torch.int64), "lengths": LENGTHS},
    ),
    "pytorch3d.chamfer_distance": (
        pytorch3d.chamfer_distance,
        PAIR | {"x_normals": CLOUD, "y_normals": CLOUD, "weights": torch.ones(1)},
    ),
}


def shrink_storage(tensor, offset, kept_elements):
    """Returns a view of the same layout, `offset` elements into a storage that is then resized."""
    view = tensor.new_zeros(offset + tensor.numel()).as_strided(
        tensor.shape, tensor.stride(), offset
    )
    view.untyped_storage().resize_(kept_elements * tensor.element_size())
    return view


UNREADABLE = {
    "freed": (lambda t: shrink_storage(t, 0, 0), ValueError, "storage freed"),
    "view of freed": (lambda t: shrink_storage(t, 64, 0), ValueError, "storage freed"),
    "one element short": (lambda t: shrink_storage(t, 1, t.numel()), ValueError, "shrunk"),
    "sparse": (torch.Tensor.to_sparse, TypeError, "to_dense"),
    "CSR": (lambda t: t.reshape(1, -1).to_sparse_csr(), TypeError, "to_dense"),
    "nested": (lambda t: torch.nested.nested_tensor([t, t]), TypeError, "to_padded_tensor"),
}
if hasattr(torch, "jagged"):
    UNREADABLE["jagged"] = (
        lambda t: torch.nested.nested_tensor([t, t], layout=torch.jagged),
        TypeError,
        "to_padded_tensor",
    )


@pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage)")
@pytest.mark.parametrize(("function", "arguments"), CALLS.values(), ids=CALLS)
def test_an_unreadable_tensor_raises_an_error_that_names_it(function, arguments):
    function(**arguments)
    for name, value in arguments.items():
        for make_unreadable, error, advice in UNREADABLE.values():
            with pytest.raises(error, match=f"^{name} .*{advice}"):
                function(**arguments | {name: make_unreadable(value)})


@every_differentiable_op
@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_raises_if_an_input_was_freed_after_forward(op, create_graph):
    x, y = make_clouds("cpu")
    view = torch.cat([x, x])[2:]
    loss = op(view, y).sum()
    view.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage freed"):
        torch.autograd.grad(loss, x, create_graph=create_graph)


def test_lazy_tensors_are_materialized(backend):
    x, y = torch.randn(2, 9, 3)
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    assert torch.equal(ops.chamfer_distance(negated, y), ops.chamfer_distance(-x, y))
    assert ops.chamfer_distance(x.to("meta")[2:], y.to("meta")[2:]).is_meta


def make_read_only(array):
    return np.broadcast_to(array, array.shape)


ARRAY_LAYOUTS = {
    "plain": np.asarray,
    "read-only": make_read_only,
    "negative strides": lambda array: array[::-1].copy()[::-1],
    "Fortran order": np.asfortranarray,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("convert", ARRAY_LAYOUTS.values(), ids=ARRAY_LAYOUTS)
def test_the_metrics_accept_numpy_arrays(backend, convert):
    x, y, normals = torch.rand(3, 2, 30, 3)
    tensors = {
        "target": y,
        "thresholds": torch.tensor([0.125, 0.25]),
        "prediction_lengths": torch.tensor([30, 11]),
        "prediction_normals": normals,
        "target_normals": normals.double(),
    }
    arrays = {name: convert(tensor.cpu().numpy()) for name, tensor in tensors.items()}
    expected = ops.point_metrics(x, **tensors)
    assert_close(ops.point_metrics(x, **arrays), expected, rtol=0, atol=0)
    assert_close(
        ops.point_metrics(convert(x.cpu().numpy()), **arrays), expected, check_device=False
    )
    iou = ops.voxel_iou(x, y > 0.5, from_logits=False)
    assert torch.equal(ops.voxel_iou(x, convert((y > 0.5).cpu().numpy()), from_logits=False), iou)
    assert torch.equal(ops.voxel_iou(convert(x.cpu().numpy()), y > 0.5, from_logits=False), iou)


@pytest.mark.parametrize("dtype", [np.uint16, np.int64])
def test_integer_coordinates_in_an_array_become_float64(backend, dtype):
    metrics = ops.point_metrics(np.array([[0, 0]], dtype), torch.tensor([[3.0, 4.0]]))
    assert metrics.hausdorff == 5 and metrics.hausdorff.dtype == torch.float64


@pytest.mark.parametrize(
    "array", [np.ones((4, 3), object), np.ones((4, 3), complex), np.ma.ones((4, 3)), [[1.0] * 3]]
)
def test_an_array_that_is_not_a_cloud_is_named(array):
    with pytest.raises(TypeError, match=r"^target "):
        ops.point_metrics(np.ones((4, 3)), array)
