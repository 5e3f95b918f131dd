"""What an installed build promises."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import vapgn_ops
from vapgn_ops import _C
from vapgn_ops._core import launch
from vapgn_ops.testing import force_backend


def test_the_self_check_passes_with_no_compiler_on_the_path():
    command = [sys.executable, "-m", "vapgn_ops"]
    report = subprocess.run(command, env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    assert report.returncode == 0, report.stdout + report.stderr
    assert report.stdout.count(" ok") >= 3 and vapgn_ops.testing.SIMD_LEVEL in report.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads an ELF file")
def test_the_extension_links_no_torch_openmp_or_cuda_library():
    needed = subprocess.check_output(["ldd", _C.__file__], text=True)
    names = [line.split()[0] for line in needed.splitlines()]
    assert not [name for name in names if any(s in name for s in ("torch", "c10", "omp", "cuda"))]


def test_the_package_is_typed():
    assert (Path(vapgn_ops.__file__).parent / "py.typed").exists()


def test_a_cpu_only_build_names_the_fix_for_a_cuda_tensor(monkeypatch):
    monkeypatch.setattr(_C, "cuda_backend", None)
    with pytest.raises(RuntimeError, match="VAPGN_CUDA"):
        launch.get_launcher(SimpleNamespace(is_cpu=False, is_cuda=True))


@pytest.mark.skipif(_C.cuda_backend is None or torch.cuda.is_available(), reason="needs no GPU")
def test_a_cuda_call_that_cannot_run_raises_and_never_returns_zeros():
    launcher = _C.Launcher(_C.cuda_backend, 0, 0, lambda size: torch.empty(size, dtype=torch.uint8))
    with force_backend(launcher), pytest.raises(RuntimeError, match="vapgn_ops: CUDA failed"):
        vapgn_ops.voxel_bce(torch.ones(4), torch.ones(4))


def test_the_type_stub_declares_every_name_and_argument_of_the_extension():
    stub = ast.parse(Path(_C.__file__).with_name("_C.pyi").read_text())

    def check_scope(nodes, scope):
        declared = {get_declared_name(node): node for node in nodes}
        bound = {name for name in getattr(scope, "__members__", vars(scope)) if name[0] != "_"}
        assert {name for name in declared if name[0] != "_"} == bound
        for name, node in declared.items():
            if isinstance(node, ast.ClassDef):
                check_scope(node.body, getattr(scope, name))
            elif isinstance(node, ast.FunctionDef):
                signature = getattr(scope, name).__doc__.splitlines()[0]
                assert re.findall(r"(\w+): ", signature) == [a.arg for a in node.args.args]

    check_scope(stub.body, _C)


def get_declared_name(node):
    if isinstance(node, ast.Assign):
        return node.targets[0].id
    return node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_")
