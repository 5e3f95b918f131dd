"""Private torch names are confined to one module, and no result depends on any of them."""

import contextlib
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, grad
from torch.utils._python_dispatch import TorchDispatchMode

# This file is also a script, which must not import vapgn_ops before it has removed a name.
PACKAGE = Path(find_spec("vapgn_ops").origin).parent
INTERNALS = PACKAGE / "_core/torch_internals.py"


def test_no_other_module_uses_a_private_torch_name():
    private_name = re.compile(r"\b(torch|forward_ad)(\.\w+)*(\.| import )_[a-zA-Z]")
    users = [path for path in PACKAGE.rglob("*.py") if private_name.search(path.read_text())]
    assert users == [INTERNALS]


def test_kernels_use_the_thread_count_of_torch(set_thread_count):
    from vapgn_ops import _C

    for count in 1, 3:
        set_thread_count(count)
        with ThreadPoolExecutor(1) as new_thread:
            assert _C.get_thread_count() == new_thread.submit(_C.get_thread_count).result() == count


def test_removing_any_one_name_changes_no_result(tmp_path):
    command = [sys.executable, __file__, tmp_path / "expected.pt"]
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent), "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.stdout.count("same results") == 1 + len(list_names()), process
    assert len(list_names()) >= 10


def list_names():
    return re.findall(r'_find\(\s*"([\w.]+)"', INTERNALS.read_text())


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(str(operator))
        return operator(*args, **(kwargs or {}))


def run_every_route(op, x, y):
    """The kernel's results, and then those that come from a transform or a tracer."""
    loss = op(x, y)
    exact_results = [loss, *grad(loss, (x, y), allow_unused=True)]
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(op(forward_ad.make_dual(x, y), y)).tangent
    return exact_results, [
        tangent,
        func.grad(op)(x, y),
        func.vmap(op, (0, None))(torch.stack([x, y]).detach(), y.detach()),
        grad(grad(op(x, y), x, create_graph=True)[0].square().sum(), x),
        torch.jit.trace(op, (x, y), check_trace=False)(y, x),
        grad(op(meta := x.to("meta"), meta), meta)[0].shape,
    ]


def compute_results(removed_name):
    """Runs in a new process. torch itself needs the name, so it is absent only during import."""
    with remove_name(removed_name):
        import vapgn_ops as ops

    torch.manual_seed(0)
    x, y = (torch.rand(2, 20, 3, dtype=torch.float64, requires_grad=True) for _ in "xy")
    with OperatorRecorder() as recorder:
        ops.chamfer_distance(x, y)
    assert "vapgn.chamfer_distance.default" in recorder.names
    exact_results, close_results = zip(
        run_every_route(lambda x, y: ops.chamfer_distance(x, y), x, y),
        run_every_route(lambda x, y: ops.PointIndex(y).query(x, 2).dist.sum(), x, y),
        run_every_route(lambda x, y: ops.pairwise_chamfer(x, y).sum(), x, y),
        run_every_route(lambda x, y: ops.voxel_bce(x, y > 0.5), x, y),
        strict=True,
    )
    return exact_results, close_results


@contextlib.contextmanager
def remove_name(path):
    owner_path, _, attribute = path.rpartition(".")
    with pytest.MonkeyPatch.context() as monkeypatch:
        with contextlib.suppress(AttributeError):  # this version of torch already lacks it
            monkeypatch.delattr(attrgetter(owner_path)(torch), attribute)
        yield


def main():
    torch.set_num_threads(1)
    # Imports the modules that torch loads lazily, once instead of in every child.
    run_every_route(lambda x, y: (x * y).sin().sum(), *torch.rand(2, 3, requires_grad=True))
    expected_path = Path(sys.argv[1])
    for name in ["_C.no_such_name", *list_names()]:
        child = multiprocessing.get_context("fork").Process(
            target=compare_results, args=(name, expected_path)
        )
        child.start()
        child.join()
        print(name, "same results" if child.exitcode == 0 else "failed")


def compare_results(removed_name, expected_path):
    """The first call saves the results that later calls must reproduce."""
    exact_results, close_results = compute_results(removed_name)
    if not expected_path.exists():
        torch.save((exact_results, close_results), expected_path)
    expected_exact, expected_close = torch.load(expected_path)
    torch.testing.assert_close(exact_results, expected_exact, rtol=0, atol=0)
    torch.testing.assert_close(close_results, expected_close)


if __name__ == "__main__":
    main()
