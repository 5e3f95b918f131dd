"""A BVH gives the bits of brute force on degenerate clouds, and prunes well on CUDA."""

import sys

import numpy as np
import pytest
import torch

import vapgn_ops as ops
from benchmarks.harness.cases import CloudGenerator
from tests.emulator import library
from vapgn_ops.testing import force_algorithm, force_backend

DEGENERATE_DISTRIBUTIONS = (
    "collapsed",
    "identical",
    "zero-padded",
    "outlier",
    "far apart",
    "blob in sphere",
)


def assert_algorithms_agree(x, y, **options):
    results = []
    for name in "brute_force", "bvh":
        with force_algorithm(name):
            results.append(ops.chamfer(x, y, **options))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("distribution", DEGENERATE_DISTRIBUTIONS)
def test_degenerate_clouds(backend, distribution):
    x, y = map(
        torch.tensor, CloudGenerator(None).make_degenerate_pair(distribution, batch=1, size=1100)
    )
    assert_algorithms_agree(x, y)
    assert_algorithms_agree(x.double(), y.double(), metric="manhattan")


@pytest.mark.parametrize("size", [32**3 - 1, 32**3 + 1])
def test_a_deep_bvh_and_narrow_packets(backend, size):
    x, y = map(torch.tensor, CloudGenerator(None).make_noisy_pair(1, 70, size))
    with force_algorithm("bvh"):
        actual = ops.knn(x, y)
    with force_algorithm("brute_force"):
        assert all(map(torch.equal, actual, ops.knn(x, y)))


def test_every_scale_at_once(backend):
    """Distances underflow to ties at one end, and overflow to them at the other."""
    x, y = torch.randn(2, 900, 3) * 10 ** torch.randint(-44, 38, (2, 900, 1)).float()
    assert_algorithms_agree(x, y)


def test_clouds_that_several_threads_sort(cpu_backend, set_thread_count):
    set_thread_count(3)
    x, y = map(torch.tensor, CloudGenerator(None).make_noisy_pair(1, 600_000, 300))
    x[0, :200_000] = 0
    x[0, 200_000:300_000] *= 1e-6
    x[0, -1] = 1e9
    assert_algorithms_agree(x, y)


@pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs Linux")
class TestEmulatedWork:
    @pytest.fixture
    def emulator(self):
        emulator = library.load_fast_emulator().configure("forward", multiprocessors=132)
        with force_backend(emulator.launcher):
            yield emulator

    @pytest.mark.parametrize("distribution", [None, *DEGENERATE_DISTRIBUTIONS[:-1]])
    def test_a_query_measures_few_points_and_boxes(self, emulator, distribution):
        cases = CloudGenerator(None)
        x, y = (
            cases.make_degenerate_pair(distribution, batch=1)
            if distribution
            else cases.make_noisy_pair(1, 16384, 16384)
        )
        before = emulator.count_distance_evaluations()
        with force_algorithm("bvh"):
            ops.chamfer(torch.tensor(x), torch.tensor(y))
        assert 0 < (emulator.count_distance_evaluations() - before) / (2 * 16384) <= 600

    def test_a_packet_that_cannot_be_pruned_costs_little_more_than_brute_force(self, emulator):
        x, y = CloudGenerator(None).make_degenerate_pair("blob in sphere", batch=1, size=4096)
        before = emulator.count_distance_evaluations()
        with force_algorithm("bvh"):
            ops.knn(torch.tensor(x[:, :512]), torch.tensor(y))
        assert 4096 <= (emulator.count_distance_evaluations() - before) / 512 <= 1.15 * 4096

    def test_two_distant_clusters_are_each_sorted(self, emulator):
        x, y = CloudGenerator(None).make_noisy_pair(1, 20_000, 20_000)
        x[:, ::2] += 1000
        y[:, ::2] += 1000
        before = emulator.count_distance_evaluations()
        with force_algorithm("bvh"):
            ops.chamfer(torch.tensor(x), torch.tensor(y))
        assert 0 < (emulator.count_distance_evaluations() - before) / (2 * 20_000) <= 600

    @pytest.mark.parametrize(
        ("name", "size", "forward", "backward"),
        [
            ("brute_force", 32, 1, 1),
            ("brute_force", 256, 2, 1),
            ("brute_force", 4097, 2, 1),
            ("bvh", 100, 7, 1),
        ],
    )
    def test_launches_are_as_documented(self, emulator, name, size, forward, backward):
        counts = [emulator.count_launches()]
        with force_algorithm(name):
            loss = ops.chamfer_distance(torch.rand(size, 3, requires_grad=True), torch.rand(32, 3))
        counts.append(emulator.count_launches())
        loss.backward()
        assert np.diff([*counts, emulator.count_launches()]).tolist() == [forward, backward]
