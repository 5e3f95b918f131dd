"""`compute_generation_metrics`, against its definitions on the full matrix of distances."""

import math

import pytest
import torch

import vapgn_ops as ops
from tests.conftest import on_real_devices
from vapgn_ops import generation_metrics

DISTANCES = {"chamfer": ops.chamfer_distance, "emd": ops.compute_emd}


def make_set(count, size, device="cpu"):
    return torch.randn(count, size, 3, device=device) * 3 * torch.rand(count, 1, 3, device=device)


def compute_by_definition(samples, references, distance):
    clouds, reference_count = [*references, *samples], len(references)
    matrix = torch.full((len(clouds),) * 2, math.inf)
    for a in range(len(clouds)):
        for b in range(a + 1, len(clouds)):
            matrix[a, b] = matrix[b, a] = DISTANCES[distance](clouds[a], clouds[b])
    between_sets = matrix[:reference_count, reference_count:]
    nearest = matrix.argmin(1).tolist()
    return (
        between_sets.amin(1).mean().item(),
        len(set(between_sets.argmin(0).tolist())) / reference_count,
        sum((a < reference_count) == (b < reference_count) for a, b in enumerate(nearest))
        / len(clouds),
    )


@on_real_devices
@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize(("sample_count", "reference_count"), [(1, 1), (1, 5), (13, 9)])
@pytest.mark.parametrize("has_ties", [False, True])
def test_the_scores_follow_their_definitions(
    device, distance, sample_count, reference_count, has_ties, monkeypatch
):
    monkeypatch.setattr(generation_metrics, "_ROWS_PER_BLOCK", 4)
    samples = make_set(sample_count, 24, device)
    references = make_set(reference_count, 24 if distance == "emd" else 30, device)
    if has_ties:
        samples[::2] = references[::3, :24] = references[0, :24].clone()
    actual = ops.compute_generation_metrics(samples, references, distance=distance)
    expected = compute_by_definition(samples, references, distance)
    assert [score.item() for score in actual] == pytest.approx(expected, rel=1e-6)


def test_lower_bounds_skip_most_pairs(monkeypatch):
    batch_sizes = []

    def count_pairs(x, y, **options):
        batch_sizes.append(len(x))
        return ops.compute_emd(x, y, **options)

    monkeypatch.setattr(generation_metrics, "compute_emd", count_pairs)
    ops.compute_generation_metrics(make_set(20, 64), make_set(20, 64), distance="emd")
    assert 20 <= sum(batch_sizes) < math.comb(40, 2) / 2


def test_only_a_long_run_prints_progress(monkeypatch, capsys):
    sets = make_set(3, 8).numpy(), make_set(2, 8).requires_grad_()
    assert not ops.compute_generation_metrics(*sets, distance="emd").mmd.requires_grad
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(generation_metrics, "_PROGRESS_INTERVAL_SECONDS", 0)
    ops.compute_generation_metrics(*sets, distance="emd")
    output = capsys.readouterr().err
    assert "10 of 10 Chamfer distances" in output and "earth mover's distances" in output


@pytest.mark.parametrize("distance", DISTANCES)
def test_a_nan_in_any_cloud_makes_every_score_nan(distance):
    samples = make_set(3, 8)
    samples[1, 2, 0] = math.nan
    scores = ops.compute_generation_metrics(samples, make_set(2, 8), distance=distance)
    assert torch.stack(scores).isnan().all()


def test_an_unproven_distance_makes_every_score_nan(monkeypatch):
    monkeypatch.setattr("vapgn_ops.emd.MAX_BIDS_PER_POINT", 1)
    scores = ops.compute_generation_metrics(make_set(3, 20), make_set(2, 20), distance="emd")
    assert torch.stack(scores).isnan().all()


@pytest.mark.parametrize(
    ("shape", "distance", "message"),
    [
        ((2, 5, 3), "emd", "samples has 5 points in a cloud but references has 4"),
        ((0, 4, 3), "chamfer", "not empty"),
        ((4, 3), "chamfer", r"must be \(clouds, N, D\)"),
        ((2, 4, 3), "hausdorff", "distance is 'hausdorff'"),
    ],
)
def test_an_invalid_argument_is_named(shape, distance, message):
    with pytest.raises(ValueError, match=message):
        ops.compute_generation_metrics(torch.ones(shape), torch.ones(2, 4, 3), distance=distance)
