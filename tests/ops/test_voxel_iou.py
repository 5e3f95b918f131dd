"""Voxel IoU against float64."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vapgn_ops as ops
from tests.conftest import on_real_devices
from tests.ops.grids import (
    FLOATING_DTYPES,
    GRID_SIZES,
    OCCUPANCY_DTYPES,
    copy_misaligned,
    make_occupancy,
)


def compute_reference_iou(probabilities, target, thresholds):
    truth = (target.double() >= 0.5).flatten(1)
    columns = []
    for threshold in thresholds:
        predicted = (probabilities >= threshold).flatten(1)
        intersection, union = (predicted & truth).sum(1).double(), (predicted | truth).sum(1)
        columns.append(torch.where(union == 0, 1, intersection / union))
    return torch.stack(columns, 1)


@given(
    st.tuples(st.integers(1, 3), GRID_SIZES),
    st.sampled_from(OCCUPANCY_DTYPES),
    st.sampled_from(OCCUPANCY_DTYPES),
    st.lists(st.sampled_from([0, 0.125, 0.3, 0.5, 0.7, 0.875, 1]), min_size=1, max_size=5),
    st.booleans(),
    st.sampled_from([torch.clone, copy_misaligned]),
)
def test_scores_match_float64(backend, shape, dtype, target_dtype, thresholds, logits, copy):
    logits = logits and dtype in FLOATING_DTYPES
    prediction = copy(
        (torch.randn(shape) * 3).to(dtype) if logits else make_occupancy(shape, dtype)
    )
    target = copy(make_occupancy(shape, target_dtype))
    iou = ops.voxel_iou(prediction, target, threshold=thresholds, from_logits=logits)
    probabilities = prediction.double().sigmoid() if logits else prediction.double()
    assert iou.dtype == (torch.float64 if torch.float64 in (dtype, target_dtype) else torch.float32)
    assert torch.equal(iou, compute_reference_iou(probabilities, target, thresholds).to(iou.dtype))


def test_one_threshold_or_many(backend):
    prediction, target = torch.rand(3, 5, 6, 7).permute(0, 3, 1, 2), torch.rand(3, 7, 5, 6) < 0.5
    thresholds = np.linspace(0, 1, 1024)
    many = ops.voxel_iou(prediction, target, threshold=thresholds, from_logits=False)
    assert torch.equal(many, compute_reference_iou(prediction, target, thresholds).float())
    one = ops.voxel_iou(prediction, target, threshold=thresholds[700], from_logits=False)
    assert torch.equal(one, many[:, 700])


def test_a_value_on_the_threshold_is_occupied(backend):
    target = torch.ones(1, 2).bool()
    assert (
        ops.voxel_iou(torch.tensor([[0.7, 0.69]]), target, threshold=0.7, from_logits=False) == 0.5
    )
    assert ops.voxel_iou(torch.tensor([[0, -1e-30]]), target, from_logits=True) == 0.5
    extremes = torch.tensor([[torch.inf, -torch.inf]])
    assert ops.voxel_iou(extremes, target, threshold=[0, 1], from_logits=True).tolist() == [
        [1, 0.5]
    ]


def test_an_empty_union_scores_1_and_nan_affects_only_its_sample(backend):
    prediction, target = torch.zeros(4, 3001), torch.zeros(4, 3001)
    prediction[1, -1], target[2, 0], target[3, 5] = torch.nan, torch.nan, 1
    iou = ops.voxel_iou(prediction, target, from_logits=False)
    torch.testing.assert_close(iou, torch.tensor([1, torch.nan, torch.nan, 0]), equal_nan=True)
    assert ops.voxel_iou(prediction[:, :0], target[:, :0], from_logits=False).tolist() == [1] * 4
    assert ops.voxel_iou(prediction[:0], target[:0], from_logits=False).shape == (0,)


@on_real_devices
def test_counts_are_exact_past_the_integers_of_float32(device):
    prediction = torch.ones(1, 2**24 + 3, dtype=torch.bool, device=device)
    target = prediction.double()
    target[0, 9] = 0
    assert ops.voxel_iou(prediction, target).item() == (2**24 + 2) / (2**24 + 3)


GRID = torch.ones(2, 3, dtype=torch.bool)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"prediction": GRID.float()}, ValueError, "from_logits=True"),
        ({"from_logits": True}, TypeError, "prediction has dtype torch.bool"),
        ({"target": GRID.T}, ValueError, r"target has shape \(3, 2\)"),
        ({"target": GRID.int()}, TypeError, "target has dtype torch.int32"),
        ({"prediction": GRID[0], "target": GRID[0]}, ValueError, r"must be \(B, ...\)"),
        ({"threshold": 1.5}, ValueError, "threshold is 1.5"),
        ({"threshold": []}, ValueError, "threshold has 0 values"),
        ({"threshold": [0.5] * 1025}, ValueError, "1 to 1024"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.voxel_iou(**{"prediction": GRID, "target": GRID} | arguments)
