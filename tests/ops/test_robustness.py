"""Sizes past 32 bits, and calls through torch.ops that no public function would make."""

import contextlib
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vapgn_ops as ops
from tests.conftest import on_real_devices
from tests.ops.test_schemas import list_operators
from vapgn_ops._core.bvh import build_bvh
from vapgn_ops._core.launch import get_launcher


@pytest.mark.slow
@on_real_devices
@pytest.mark.parametrize("batch", [1, 3])
def test_voxels_past_2_to_the_31(batch, device):
    grid = torch.ones(batch, (2**31 + 2**30) // batch + 5, dtype=torch.bool, device=device)
    empty_count = grid.shape[1] // 4
    target = grid.clone()
    target[-1, -empty_count:] = False
    expected = [1] * (batch - 1) + [1 - empty_count / grid.shape[1]]
    assert ops.voxel_iou(grid, target).tolist() == pytest.approx(expected)
    del grid
    logits = torch.ones_like(target, dtype=torch.bfloat16)
    loss = math.log1p(math.exp(-1)) + empty_count / target.numel()
    assert ops.voxel_bce(logits, target).item() == pytest.approx(loss, rel=1e-5)


@pytest.mark.slow
@on_real_devices
def test_clouds_past_2_to_the_31(device):
    x, y = torch.empty(3, 2**20, 1025, device=device), torch.randn(3, 7, 1025, device=device)
    x[:, :5] = torch.randn(3, 5, 1025)
    padded, expected = ops.chamfer(x, y, x_lengths=[5] * 3), ops.chamfer(x[:, :5], y)
    assert torch.equal(padded.x_dist[:, :5], expected.x_dist)
    assert torch.equal(padded.y_index, expected.y_index)


LENGTHS = torch.tensor([90, 40])


def make_valid_arguments(name, device):
    x, y = torch.randn(2, 2, 90, 3, generator=torch.Generator().manual_seed(0)).to(device)
    grid, lengths, weight = x.flatten(1), LENGTHS.to(device), x.new_ones(1)
    if name == "knn":
        return x, y, None, None, build_bvh(get_launcher(y), y, None), "manhattan", 2, True
    faces = torch.arange(90, device=device).view(30, 3)
    if name == "point_mesh_distance":
        return x, y, faces, lengths, ops.MeshIndex(y, faces)._get_targets(y.dtype)[1], "euclidean"
    if name == "point_mesh_distance_backward":
        saved_features = torch.ops.vapgn.point_mesh_distance(x, y, faces, None, None, "squared")[-1]
        return x[..., 0], x, y, faces, saved_features, "squared", True, True
    if name == "chamfer_backward":
        saved_indices = torch.ops.vapgn.chamfer(x, y, None, None, "squared")[-1]
        return (
            x[..., 0],
            y[..., 0],
            True,
            True,
            x,
            y,
            saved_indices,
            "squared",
            2,
            1,
            "none",
            "none",
        )
    return {
        "chamfer": (x, y, lengths, lengths, "squared"),
        "chamfer_distance": (x, y, lengths, None, "euclidean", "max", "none", False, 1.0),
        "match_points": (x[:, :20], y[:, :20], lengths // 5, "euclidean", 0.1),
        "pairwise_chamfer": (x, y, "squared"),
        "pairwise_chamfer_backward": (x.new_ones(2, 2), x, y, "squared", True, True),
        "query_ball": (x, y, lengths, None, 1.0, 2),
        "run_auction_rounds": (x[:, :20], y[:, :20], 0.005, 3),
        "sample_farthest_points": (x, lengths, lengths - 1, 5, 0),
        "voxel_bce": (grid, grid > 0, weight, 1.0, "none"),
        "voxel_bce_backward": (grid, grid, grid > 0, weight, 1.0, "none"),
        "voxel_iou": (grid, grid > 0, [0.5], True),
    }[name]


def randomize_bytes(tensor):
    count = tensor.numel() * tensor.element_size()
    limit = 2 if tensor.dtype is torch.bool else 256
    return torch.randint(limit, (count,), dtype=torch.uint8).view(tensor.dtype).view(tensor.shape)


def randomize_after_header(tensor):
    """Keeps the first 16 bytes, so that a valid header makes the kernel read the rest."""
    byte_offset = torch.arange(tensor.shape[-1]) * tensor.element_size()
    return torch.where(
        (torch.rand(tensor.shape) < 0.3) & (byte_offset >= 16), randomize_bytes(tensor), tensor
    )


def free_storage(tensor):
    freed = tensor.clone()
    freed.untyped_storage().resize_(0)  # as FSDP leaves a parameter
    return freed


TENSOR_MUTATORS = [
    randomize_bytes,
    randomize_after_header,
    free_storage,
    torch.Tensor.to_sparse,
    lambda t: t.float().to_mkldnn(),
    lambda t: torch.nested.nested_tensor([t, t]),
    *[lambda t: torch.nested.nested_tensor([t, t], layout=torch.jagged)] * hasattr(torch, "jagged"),
    lambda t: torch._efficientzerotensor(t.shape, dtype=t.dtype),
    lambda t: t.to("meta"),
    lambda t: t[:1],
    lambda t: t[:0],
    lambda t: t[..., :0],
    lambda t: t[..., ::2],
    lambda t: t[0],
    lambda t: t[None],
    lambda t: t.sum().to(t.dtype),
    lambda t: t[..., :1].expand(t.shape),
    lambda t: t.transpose(0, -1),
    lambda t: t.repeat_interleave(2, 0),
    lambda t: None,
    *(lambda t, d=d: t.to(d) for d in (torch.double, torch.half, torch.long, torch.cfloat)),
]
EDGE_CASE_VALUES = {
    bool: [True, False],
    int: [-(2**40), -1, 0, 1, 2, 3, 200, 2**31, 2**62],
    float: [-1.0, 0.0, math.inf, math.nan],
    str: ["", "none", "mean", "sum", "max", "squared", "euclidean", "manhattan"],
    list: [[], [math.nan], [2.0], [0.0, 1.0] * 300, [0.5] * 5000],
    type(None): [LENGTHS, -LENGTHS, LENGTHS << 33, torch.ones(2, 90, 3)],
}


@pytest.mark.filterwarnings("ignore:.*prototype stage")
@pytest.mark.parametrize("name", sorted(list_operators()))
def test_no_arguments_crash_an_operator(cpu_backend, name):
    operator, valid_arguments = getattr(torch.ops.vapgn, name), make_valid_arguments(name, "cpu")
    expected = operator(*valid_arguments)

    @settings(max_examples=150)
    @given(st.data())
    def call_with_mutated_arguments(data):
        arguments = list(valid_arguments)
        positions = st.sets(st.integers(0, len(arguments) - 1), min_size=1, max_size=2)
        for position in data.draw(positions):
            value = arguments[position]
            if isinstance(value, torch.Tensor):
                arguments[position] = data.draw(st.sampled_from(TENSOR_MUTATORS))(value)
            else:
                arguments[position] = data.draw(st.sampled_from(EDGE_CASE_VALUES[type(value)]))
        with contextlib.suppress(ValueError, TypeError, RuntimeError):
            operator(*arguments)
        torch.testing.assert_close(operator(*valid_arguments), expected, rtol=0, atol=0)

    call_with_mutated_arguments()


@pytest.mark.parametrize("name", sorted(list_operators()))
def test_random_bytes_in_a_tensor_keep_a_kernel_in_bounds(device, name):
    """The emulator's checker raises RuntimeError at an access that is out of bounds."""
    operator, arguments = getattr(torch.ops.vapgn, name), make_valid_arguments(name, device)
    expected = operator(*arguments)
    for position, value in enumerate(arguments):
        for randomize in [randomize_bytes, randomize_after_header] * isinstance(
            value, torch.Tensor
        ):
            with contextlib.suppress(ValueError):  # a length that is out of range, on the CPU
                operator(
                    *arguments[:position],
                    randomize(value.cpu()).to(device),
                    *arguments[position + 1 :],
                )
    torch.testing.assert_close(operator(*arguments), expected, rtol=0, atol=0)
