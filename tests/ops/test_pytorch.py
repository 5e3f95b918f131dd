"""Every public op under torch's compilers, transforms, modes and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.testing import assert_close

import vapgn_ops as ops
from tests.conftest import needs_compiler, on_real_devices


def make_strip_faces(vertices):
    """Triangles of consecutive vertices."""
    rows = torch.arange(vertices.shape[-2] - 2, device=vertices.device)
    return torch.stack([rows, rows + 1, rows + 2], 1)


# Each takes two (B, N, 3) tensors and returns one. torch 2.6 cannot trace a named tuple's slice.
DIFFERENTIABLE = {
    "chamfer": lambda x, y: torch.cat([*ops.chamfer(x, y, metric="euclidean")][:2], -1),
    "chamfer_distance": lambda x, y: ops.chamfer_distance(
        x, y, y_lengths=(y[..., 0] < 1.5).sum(-1)
    ),
    "hausdorff": lambda x, y: ops.chamfer_distance(
        x, y, point_reduction="max", batch_reduction="none"
    ),
    "clamped": lambda x, y: ops.chamfer_distance(
        x, y, metric="manhattan", single_directional=True, max_distance=1.5, point_reduction="sum"
    ),
    "knn": lambda x, y: ops.knn(x, y, 3).dist,
    "query_ball": lambda x, y: ops.query_ball(x, y, 2.5, 3).dist.clamp(max=9),
    "PointIndex": lambda x, y: ops.PointIndex(y).query(x).dist,
    "compute_emd": lambda x, y: ops.compute_emd(x, y, batch_reduction="none"),
    "pairwise_chamfer": lambda x, y: ops.pairwise_chamfer(x, y, metric="euclidean"),
    "point_metrics": lambda x, y: torch.stack([*ops.point_metrics(x, y)][:5]),
    "compute_point_mesh_distance": lambda x, y: (
        ops.compute_point_mesh_distance(x, y, make_strip_faces(y), metric="euclidean").dist
    ),
    "MeshIndex": lambda x, y: ops.MeshIndex(y, make_strip_faces(y)).query(x).dist,
    "voxel_bce": lambda x, y: ops.voxel_bce(x, y.sigmoid(), pos_weight=2),
}
OPS = DIFFERENTIABLE | {
    "sample_farthest_points": lambda x, y: ops.sample_farthest_points(x + y, 4, start=1),
    "voxel_iou": lambda x, y: ops.voxel_iou(x, y > 0, from_logits=True),
}

every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)
every_differentiable_op = pytest.mark.parametrize("op", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)


def make_clouds(device, size=5, dtype=torch.float32, batch=(2,)):
    return tuple(
        torch.randn(*batch, size, 3, dtype=dtype, device=device, requires_grad=True) for _ in "xy"
    )


def compute_output_and_gradients(op, x, y):
    result = op(x, y)
    weights = torch.arange(1, result.numel() + 1, device=x.device).view(result.shape)
    return result, *(grad((result * weights).sum(), (x, y)) if result.requires_grad else ())


@needs_compiler
@on_real_devices
def test_opcheck(device):
    x, y = make_clouds(device)
    a, b, lengths = x.detach(), y.detach(), torch.tensor([5, 3], device=device)
    operators = torch.ops.vapgn
    dist, *_, saved_indices = operators.chamfer(a, b, None, None, "squared")
    faces = make_strip_faces(y)
    *_, saved_features = operators.point_mesh_distance(a, b, faces, None, None, "squared")
    for operator, arguments in [
        (operators.chamfer, (x, y, lengths, None, "euclidean")),
        (operators.chamfer_distance, (x, y, None, lengths, "squared", "mean", "none", True, 2.0)),
        (operators.knn, (x, y, lengths, None, None, "manhattan", 2)),
        (
            operators.chamfer_backward,
            (dist, None, True, False, a, b, saved_indices, "squared", 2, 1, "none", "none"),
        ),
        (operators.knn, (x, y, None, None, None, "squared", 1, False)),
        (operators.pairwise_chamfer_backward, (dist[:, :2], a, b, "squared", False, True)),
        (operators.match_points, (x, y, lengths, "euclidean", 1e-3)),
        (operators.run_auction_rounds, (a, b, 0.005, 3)),
        (operators.pairwise_chamfer, (x, y, "squared")),
        (operators.pairwise_chamfer_backward, (dist[:, :2], a, b, "squared")),
        (operators.query_ball, (x, y, lengths, None, 9.0, 2)),
        (operators.sample_farthest_points, (a, lengths, lengths - 1, 4, 0)),
        (operators.point_mesh_distance, (x, y, faces, lengths, None, "euclidean")),
        (
            operators.point_mesh_distance_backward,
            (dist, a, b, faces, saved_features, "squared", False, True),
        ),
        (operators.voxel_bce, (x, b > 0, None, 2.0, "mean")),
        (operators.voxel_bce_backward, (b, a, b > 0, None, 2.0, "none")),
        (operators.voxel_iou, (a, b > 0, [0.3, 0.5], True)),
    ]:
        torch.library.opcheck(operator.default, arguments)


@needs_compiler
@on_real_devices
def test_all_ops_compile_as_one_graph_for_every_size(device):
    def run_all_ops(x, y):
        return torch.cat([op(x, y).flatten() for op in OPS.values()])

    compiled = torch.compile(run_all_ops, fullgraph=True, dynamic=True)
    for size, stance in (5, "default"), (7, "fail_on_recompile"):
        inputs = make_clouds(device, size, batch=(4,))
        with torch.compiler.set_stance(stance):
            assert_close(
                compute_output_and_gradients(compiled, *inputs),
                compute_output_and_gradients(run_all_ops, *inputs),
                rtol=1e-5,
                atol=1e-3,
            )


@needs_compiler
def test_a_compiled_query_uses_a_prebuilt_index(device):
    x, y = make_clouds(device, 300)
    index = ops.PointIndex(y.detach())
    assert_close(torch.compile(index.query, fullgraph=True, backend="aot_eager")(x), index.query(x))


@needs_compiler
@every_op
def test_an_exported_program_keeps_gradients(op, device):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x, y: op(x, y)})()
    sizes = {1: torch.export.Dim("points", min=4, max=4096)}
    program = torch.export.export(module, make_clouds(device), dynamic_shapes=[sizes, sizes])
    inputs = make_clouds(device, 9)
    assert_close(
        compute_output_and_gradients(program.module(), *inputs),
        compute_output_and_gradients(op, *inputs),
    )


@every_op
def test_modes_change_no_result(op, device):
    x, y = make_clouds(device)
    expected = compute_output_and_gradients(op, x, y)
    with torch.autocast(device, torch.bfloat16):
        assert_close(compute_output_and_gradients(op, x, y), expected, rtol=0, atol=0)
    with torch.inference_mode():
        assert_close(op(x.clone(), y.clone()), expected[0], rtol=0, atol=0)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(compute_output_and_gradients(op, x, y), expected, rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)
    meta = compute_output_and_gradients(op, *make_clouds("meta"))
    assert [(t.shape, t.dtype, t.is_meta) for t in meta] == [
        (t.shape, t.dtype, True) for t in expected
    ]


@every_op
def test_vmap_is_a_loop(op, device):
    xs, ys = make_clouds(device, batch=(4, 2))
    for axes, loop in [
        ((0, 0), lambda xs, ys: torch.stack([op(x, y) for x, y in zip(xs, ys, strict=True)])),
        ((0, None), lambda xs, ys: torch.stack([op(x, ys) for x in xs])),
    ]:
        inputs = xs, ys if axes[1] == 0 else ys[0]
        assert_close(
            compute_output_and_gradients(func.vmap(op, axes), *inputs),
            compute_output_and_gradients(loop, *inputs),
        )


def test_vmap_over_single_clouds_on_any_axis(device):
    x, y = make_clouds(device)
    mapped = func.vmap(ops.chamfer_distance, (2, 0))(x.movedim(0, 2), y)
    assert_close(mapped, ops.chamfer_distance(x, y, batch_reduction="none"))


@every_differentiable_op
def test_transforms_agree_with_the_backward_kernel(op, device):
    inputs = make_clouds(device, dtype=torch.float64)
    expected = torch.autograd.functional.jacobian(op, inputs)
    for transform in func.jacrev, func.jacfwd:
        assert_close(transform(op, (0, 1))(*inputs), expected)
    assert_close(torch.autograd.functional.jacobian(op, inputs, vectorize=True), expected)
    assert_close(func.vjp(op, *inputs)[0], op(*inputs), rtol=0, atol=0)


@every_differentiable_op
@on_real_devices
def test_first_and_second_derivatives_in_both_modes(op, device):
    inputs = make_clouds(device, dtype=torch.float64)
    assert gradcheck(op, inputs, fast_mode=True, check_forward_ad=True)
    # torch 2.0 has no forward mode for the gradient of its own logsigmoid.
    has_forward_over_reverse = torch.__version__ >= "2.1" or op is not OPS["voxel_bce"]
    assert gradgradcheck(op, inputs, fast_mode=True, check_fwd_over_rev=has_forward_over_reverse)


def test_the_hessian_of_one_point_against_one_is_4_i(device):
    x, y = torch.randn(2, 1, 3, device=device)
    for hessian in (
        func.hessian(ops.chamfer_distance)(x, y),
        torch.autograd.functional.hessian(lambda x: ops.chamfer_distance(x, y), x),
    ):
        assert_close(hessian.view(3, 3), 4 * torch.eye(3, device=device))


def test_a_differentiable_gradient_is_right_where_one_cloud_comes_from_the_other(device):
    x = torch.randn(6, 3, device=device, requires_grad=True)
    loss = ops.chamfer_distance(x, x.sin())
    assert_close(grad(loss, x, create_graph=True), grad(loss, x))


@pytest.mark.parametrize("metric", ["squared", "euclidean"])
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=needs_compiler)])
@on_real_devices
def test_transforms_keep_the_contract_for_padding_and_invalid_pairs(device, metric, is_compiled):
    x, y = torch.randn(2, 4, 5, 3, device=device)
    x[0, 3:], y[1, 0, 0], y[3] = torch.nan, torch.inf, x[3]

    def loss(x, y):
        return ops.chamfer_distance(x, y, x_lengths=[3, 4, 0, 5], metric=metric)

    expected = grad(loss(x.requires_grad_(), y.requires_grad_()), (x, y))
    compute_gradients = func.grad(loss, (0, 1))
    if is_compiled:
        compute_gradients = torch.compile(compute_gradients, fullgraph=True, backend="aot_eager")
        x, y = x.detach(), y.detach()
    assert_close(compute_gradients(x, y), expected, equal_nan=True)


def test_a_bare_operator_refuses_a_tangent_that_it_would_drop():
    x, y = torch.randn(2, 4, 3)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        torch.ops.vapgn.chamfer(forward_ad.make_dual(x, x), y, None, None, "squared")


def test_a_backward_operator_rejects_inconsistent_arguments(backend):
    x = torch.randn(2, 4, 3)
    dist, *_, saved_indices = torch.ops.vapgn.chamfer(x, x, None, None, "squared")

    def backward(grad_output, saved_indices):
        return torch.ops.vapgn.chamfer_backward(
            grad_output, None, True, True, x, x, saved_indices, "squared", 2, 1, "none", "none"
        )

    for arguments in (dist[:1], saved_indices), (dist, saved_indices[:, :5]):
        with pytest.raises(ValueError, match="has shape"):
            backward(*arguments)
    forged = torch.full_like(saved_indices, 2**31 - 1).index_fill(1, torch.tensor(2), 0)
    assert not backward(dist, forged)[0].any()


@on_real_devices
def test_python_threads_get_the_results_of_serial_calls(device):
    jobs = [(op, *make_clouds(device, 3000)) for op in OPS.values() for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: compute_output_and_gradients(*job), jobs))
    assert_close(results, [compute_output_and_gradients(*job) for job in jobs], rtol=0, atol=0)


def test_forked_loader_workers_run_after_the_parent_used_its_threads(cpu_backend):
    x, y = torch.randn(2, 4, 3000, 3)
    expected = [op(x, y) for op in OPS.values()]
    loader = torch.utils.data.DataLoader(
        list(OPS),
        None,
        collate_fn=lambda name: OPS[name](x, y),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_close(list(loader), expected)
