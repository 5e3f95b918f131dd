"""A signal aborts a CPU search, on any number of threads."""

import faulthandler
import signal
from functools import partial

import pytest
import torch

import vapgn_ops as ops
from vapgn_ops.testing import force_algorithm


def make_sphere(point_count):
    """Almost equidistant from the origin, so a BVH prunes nothing for a query near it."""
    return torch.nn.functional.normalize(torch.randn(point_count, 3), dim=1)


def make_unbalanced_search():
    """The calling thread finishes the first, short pair and then has no task left."""
    x = torch.randn(1, 1 << 18, 24).expand(3, -1, -1).contiguous()
    lengths = [1000, 1 << 18, 0]
    return lambda: ops.chamfer(x, x, x_lengths=lengths, y_lengths=lengths)


def search_by_brute_force(op, *arguments):
    with force_algorithm("brute_force"):
        return op(*arguments)


def make_search(name):
    """Each search would run for many seconds."""
    if name == "unbalanced batch":
        return make_unbalanced_search()
    cloud, sphere = torch.randn(1 << 20, 4), make_sphere(1 << 20)
    centers, features = 1e-7 * cloud[:, :3], cloud.view(-1, 16)
    far_to_near = torch.arange(1 << 20, 0, -1.0)[:, None].expand(-1, 4)
    return {
        "brute force": partial(search_by_brute_force, ops.chamfer_distance, cloud, cloud),
        "brute force k-NN": partial(search_by_brute_force, ops.knn, cloud, cloud, 2),
        "large k": partial(search_by_brute_force, ops.knn, cloud[:4096], far_to_near, 1 << 10),
        "kd-tree": lambda: ops.knn(features, features, 2),
        "index with a large k": lambda: ops.PointIndex(sphere).query(centers[: 1 << 16], 40),
        "BVH": lambda: ops.chamfer(centers, sphere),
        "BVH k-NN": lambda: ops.knn(centers, sphere, 2),
        "ball query": lambda: ops.query_ball(cloud, cloud, 1e-3, 2),
        "matching": lambda: ops.match_points(cloud[:30_000], 5 + cloud[-30_000:], tolerance=1e-9),
        "sampling": lambda: ops.sample_farthest_points(cloud, 1 << 20),
        "point to mesh": lambda: ops.compute_point_mesh_distance(
            centers, sphere, torch.arange(1 << 16).repeat(3, 1).T
        ),
        "pairwise": lambda: ops.pairwise_chamfer(centers[None], sphere[None]),
    }[name]


@pytest.fixture
def cpu_timer():
    """Raises KeyboardInterrupt, as Ctrl-C does, once the process has used some CPU time."""
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    faulthandler.dump_traceback_later(60, exit=True)  # a missed signal would hang the test run
    yield lambda seconds: signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    faulthandler.cancel_dump_traceback_later()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous_handler)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize(
    "name",
    [
        "brute force",
        "brute force k-NN",
        "large k",
        "kd-tree",
        "index with a large k",
        "BVH",
        "BVH k-NN",
        "ball query",
        "matching",
        "sampling",
        "point to mesh",
        "pairwise",
        "unbalanced batch",
    ],
)
def test_a_signal_aborts_a_search(name, thread_count, set_thread_count, cpu_timer):
    set_thread_count(thread_count)
    search, small = make_search(name), torch.randn(2, 3000, 3)
    expected = ops.chamfer_distance(*small)
    with pytest.raises(KeyboardInterrupt):
        cpu_timer(0.3)
        search()
    assert torch.equal(ops.chamfer_distance(*small), expected)
