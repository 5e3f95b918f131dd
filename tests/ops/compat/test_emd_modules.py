"""The drop-in earth mover's distances, against direct statements of their algorithms."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.testing import assert_close

import vapgn_ops as ops
from vapgn_ops.compat import _approxmatch, emd, emd_cuda, structural_losses


def run_reference_auction(x, y, eps, iters):
    costs = cdist(x.cpu(), y.cpu())
    prices, assignment = np.zeros(len(y)), np.full(len(x), -1)
    for round_index in range(iters):
        bids = {}
        for row in np.flatnonzero(assignment < 0):
            values = np.append(costs[row] + prices, np.inf)
            target, runner_up = np.argsort(values)[:2]
            if round_index == iters - 1:
                assignment[row] = target
            else:
                bids.setdefault(target, []).append((values[runner_up] - values[target], -row))
        for target, target_bids in bids.items():
            margin, negated_row = max(target_bids)
            prices[target] += margin + eps
            assignment[assignment == target] = -1
            assignment[-negated_row] = target
    return assignment.tolist()


@pytest.mark.parametrize(
    ("size", "dim", "eps", "iters"),
    [(1, 3, 0.005, 2), (31, 3, 0.005, 1), (33, 3, 0.005, 8), (70, 2, 0.05, 20), (17, 5, 0.1, 999)],
)
def test_the_auction_follows_msn(backend, size, dim, eps, iters):
    x, y = torch.rand(2, 2, size, dim)
    dist, assignment = emd.emdModule()(x, y, eps, iters)
    assert assignment.dtype is torch.int32
    for b in range(2):
        assert assignment[b].tolist() == run_reference_auction(x[b], y[b], eps, iters)
        assert_close(dist[b], (x[b] - y[b, assignment[b].long()]).square().sum(1))


def test_the_auction_with_more_points_than_threads(backend):
    y = torch.rand(1, 1025, 3)
    x = y.flip(1) + 0.01 * torch.randn_like(y)
    assignment = emd.emdFunction.apply(x, y, 0.005, 3)[1]
    assert assignment[0].tolist() == run_reference_auction(x[0], y[0], 0.005, 3)


def test_the_auction_gives_an_invalid_pair_its_own_rows(backend):
    x, y = torch.rand(2, 1, 4, 3)
    y[0, 1] = torch.nan
    dist, assignment = emd.emdModule()(x, y, 0.005, 50)
    assert assignment.tolist() == [[0, 1, 2, 3]] and dist.mean().isnan()


def test_the_raw_auction_fills_its_outputs_and_only_xyz1_gets_a_gradient(device):
    x, y = (torch.rand(2, 9, 3, device=device, requires_grad=True) for _ in "xy")
    expected = emd.emdModule()(x, y, 0.005, 5)
    dist, assignment = map(torch.empty_like, expected)
    assert emd.forward(x, y, dist, assignment, *[x.new_zeros(1)] * 10, 0.005, 5) == 1
    assert_close((dist, assignment), expected)

    weights, gradient = torch.randn_like(dist), torch.ones_like(x)
    x_grad, y_grad = torch.autograd.grad(expected[0], (x, y), weights, allow_unused=True)
    assert emd.backward(x, y, gradient, weights, assignment) == 1
    assert_close(gradient, 1 + x_grad)
    assert y_grad is None


@pytest.mark.parametrize(
    ("size", "eps", "iters", "message"),
    [
        (5, 0.005, 50, "4 points in a cloud but y has 5"),
        (4, -1, 50, "eps is"),
        (4, 1, 0, "iters is"),
    ],
)
def test_the_auction_names_an_invalid_argument(size, eps, iters, message):
    with pytest.raises(ValueError, match=message):
        emd.emdModule()(torch.ones(1, 4, 3), torch.ones(1, size, 3), eps, iters)


def compute_reference_plan(x, y, has_uniform_round):
    """(N, M), in float64."""
    squares, n, m = cdist(x.detach(), y.detach(), "sqeuclidean"), len(x), len(y)
    a, b, plan = np.full(n, max(1.0, m // n)), np.full(m, max(1.0, n // m)), np.zeros((n, m))
    for sharpness in [4.0**power for power in range(7, -2, -1)] + [0] * has_uniform_round:
        w = np.exp(-sharpness * squares)
        u = a / (1e-9 + w @ b)
        t = b * (u @ w)
        moved = w * u[:, None] * b * np.minimum(1, b / (t + 1e-9))
        plan, a, b = plan + moved, np.maximum(0, a - moved.sum(1)), np.maximum(0, b - t)
    return torch.tensor(plan)


@pytest.mark.parametrize(("n", "m"), [(20, 20), (7, 23), (23, 7)])
@pytest.mark.parametrize("library", ["PyTorchEMD", "StructuralLosses"])
def test_approxmatch_follows_each_library(library, n, m, monkeypatch):
    monkeypatch.setattr(_approxmatch, "_ENTRIES_PER_CHUNK", 2 * n * m)
    x, y = (torch.rand(3, size, 3, dtype=torch.float64, requires_grad=True) for size in (n, m))
    weights, is_squared = torch.rand(3, dtype=torch.float64), library == "PyTorchEMD"
    plan = torch.stack([compute_reference_plan(*p, is_squared) for p in zip(x, y, strict=True)])
    expected = (plan * (x[:, :, None] - y[:, None]).norm(dim=3) ** (1 + is_squared)).sum((1, 2))
    expected_gradients = torch.autograd.grad(expected, (x, y), weights)

    if is_squared:
        loss = emd_cuda.earth_mover_distance(x.mT, y.mT)
        match = emd_cuda.approxmatch_forward(x, y)
        cost = emd_cuda.matchcost_forward(x, y, match)
        gradients = emd_cuda.matchcost_backward(weights, x, y, match)
    else:
        loss = structural_losses.match_cost(x, y)
        match, _ = structural_losses.ApproxMatch(x, y)
        cost = structural_losses.MatchCost(x, y, match)
        gradients = [
            weights[:, None, None] * g for g in structural_losses.MatchCostGrad(x, y, match)
        ]
    assert_close((match, loss, cost), (plan.mT, expected, expected))
    assert_close(gradients, expected_gradients)
    assert_close(torch.autograd.grad(loss, (x, y), weights), expected_gradients)


def test_approxmatch_stays_in_float32_under_autocast():
    x, y = torch.rand(2, 2, 30, 3)
    with torch.autocast("cpu", torch.bfloat16):
        actual = structural_losses.match_cost(x, y)
    assert_close(
        actual, structural_losses.match_cost(x.double(), y.double()).float(), rtol=1e-3, atol=0
    )


def test_a_transposed_plan_is_rejected():
    with pytest.raises(ValueError, match=r"match has shape \(1, 4, 5\) but must be \(1, 5, 4\)"):
        emd_cuda.matchcost_forward(torch.ones(1, 4, 3), torch.ones(1, 5, 3), torch.ones(1, 4, 5))


def test_the_nearest_neighbours_of_structural_losses():
    x, y = (torch.rand(2, size, 3, requires_grad=True) for size in (5, 8))
    expected, weights = ops.chamfer(x, y), (torch.rand(2, 5), torch.rand(2, 8))
    dist1, idx1, dist2, idx2 = structural_losses.NNDistance(x, y)
    assert_close((dist1, dist2, idx1.long(), idx2.long()), tuple(expected))
    assert_close(
        structural_losses.NNDistanceGrad(x, y, idx1, idx2, *weights),
        torch.autograd.grad(structural_losses.nn_distance(x, y), (x, y), weights),
    )


def test_the_values_in_the_docs():
    page = (Path(__file__).parents[3] / "docs/emd.md").read_text("utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    rows = re.findall(r"\| ([\d.]+) \|[^|]*\| `(.*)` \|", page)
    assert len(rows) == 7
    actual = [float(eval(call, names)) for _, call in rows]
    assert actual == pytest.approx([float(value) for value, _ in rows], rel=2e-3)
