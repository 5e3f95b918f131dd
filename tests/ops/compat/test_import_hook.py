"""The import hook and its launcher, on scripts written the way existing repositories are."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vapgn_ops
from vapgn_ops.compat import install_import_hook, pytorch3d, structural_losses
from vapgn_ops.compat._import_hook import PLACEHOLDER_MODULES, SERVED_MODULES

TOP_LEVEL_NAMES = {name.partition(".")[0] for name in [*SERVED_MODULES, *PLACEHOLDER_MODULES]}


@pytest.fixture
def hook(tmp_path, monkeypatch):
    """Installs the hook for one test, with only `tmp_path` on sys.path, and yields that."""

    def list_served_modules():
        return [name for name in sys.modules if name.partition(".")[0] in TOP_LEVEL_NAMES]

    for name in list_served_modules():
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(importlib, "find_loader", raising=False)  # as in Python 3.12
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    install_import_hook()
    yield tmp_path
    del importlib.find_loader
    for name in list_served_modules():
        del sys.modules[name]


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    importlib.invalidate_caches()


def test_every_served_name_imports_and_is_documented(hook):
    page = (Path(__file__).parents[3] / "docs/drop-in.md").read_text("utf-8")
    documented = set(re.findall(r"`([\w.]+)`", page))
    for name, sources in SERVED_MODULES.items():
        module = importlib.import_module(name)
        assert module.__spec__.loader is module.__loader__ is importlib.find_loader(name)
        attributes = " ".join(sources.values()).split()
        assert all(hasattr(module, attribute) for attribute in attributes)
        assert not attributes or {name, *attributes} <= documented
    assert set(PLACEHOLDER_MODULES) <= documented
    assert importlib.find_loader("chamfer_4D") is None


def test_the_usual_import_statements(hook):
    import kaolin
    from pointnet2_ops import pointnet2_utils
    from pointnet2_ops.pointnet2_utils import furthest_point_sample
    from pytorch3d.ops import ball_query
    from pytorch3d.ops.ball_query import ball_query as ball_query_from_submodule

    assert furthest_point_sample is pointnet2_utils.furthest_point_sample
    assert ball_query is ball_query_from_submodule is pytorch3d.ball_query
    assert callable(kaolin.metrics.pointcloud.chamfer_distance)


def test_a_second_installation_adds_no_finder(hook):
    finders = list(sys.meta_path)
    install_import_hook()
    assert sys.meta_path == finders


@pytest.mark.parametrize(
    ("statement", "error", "name"),
    [
        ("import pytorch3d.renderer", ImportError, "pytorch3d.renderer"),
        ("from pytorch3d.structures import Meshes", ImportError, "pytorch3d.structures"),
        ("from pytorch3d.ops import cubify", ImportError, "pytorch3d.ops.cubify"),
        ("import kaolin; kaolin.render", AttributeError, "kaolin.render"),
        ("import gridding; gridding.forward(1)", NotImplementedError, "gridding.forward"),
    ],
)
def test_a_name_that_is_not_provided_says_so(hook, statement, error, name):
    with pytest.raises(error, match=f"does not provide {name};"):
        exec(statement)


def test_an_installed_package_is_not_replaced_or_extended(hook):
    write_files(hook, {"chamfer.py": "is_real = True", "pytorch3d/__init__.py": ""})
    assert importlib.import_module("chamfer").is_real
    with pytest.raises(ImportError, match=r"No module named 'pytorch3d\.ops'"):
        importlib.import_module("pytorch3d.ops")


def test_sources_that_were_never_compiled_get_their_extension(hook):
    files = {
        "pointnet2_ops/__init__.py": "import pointnet2_ops._ext as extension",
        "chamfer/wrapper.py": "from chamfer import forward",
    }
    write_files(hook, files)
    assert callable(importlib.import_module("pointnet2_ops").extension.group_points_grad)
    assert callable(importlib.import_module("chamfer.wrapper").forward)


def test_structural_losses_is_served_inside_the_package_that_would_hold_its_build(hook):
    statement = "from .StructuralLosses.match_cost import match_cost"
    write_files(hook, {"flow_metrics/__init__.py": statement})
    try:
        assert importlib.import_module("flow_metrics").match_cost is structural_losses.match_cost
    finally:
        for name in [name for name in sys.modules if name.startswith("flow_metrics")]:
            del sys.modules[name]


def run_launcher(directory, *arguments):
    search_path = os.pathsep.join([str(directory), str(Path(vapgn_ops.__file__).parents[1])])
    command = [sys.executable, "-m", "vapgn_ops.compat", *arguments]
    environment = os.environ | {"PYTHONPATH": search_path}
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


TRAINING_SCRIPT = """
import importlib, sys
assert "torch" not in sys.modules or __name__ != "__main__"
assert importlib.find_loader("chamfer_3D") is not None
import torch
from pointnet2_ops import pointnet2_utils

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        points = torch.tensor([[[1.0, 0, 0], [2, 0, 0], [9, 0, 0]]])
        return pointnet2_utils.furthest_point_sample(points, 2)

if __name__ == "__main__":
    workers = {"num_workers": 1, "multiprocessing_context": "spawn"} if sys.argv[2:] else {}
    [batch] = torch.utils.data.DataLoader(Samples(), **workers)
    print(batch.flatten().tolist(), sys.argv[1], sys.user_value)
"""
PROGRAM = {"train.py": TRAINING_SCRIPT, "sitecustomize.py": "import sys; sys.user_value = 7"}


def test_a_script_runs_with_spawned_workers_and_the_users_sitecustomize(tmp_path):
    write_files(tmp_path, PROGRAM)
    result = run_launcher(tmp_path, "train.py", "$HOME; two words", "--help")
    assert result.stdout == "[0, 2] $HOME; two words 7\n", result.stderr


def test_a_shell_script_starts_torchrun(tmp_path):
    options = "--nproc_per_node 1 --master_addr 127.0.0.1 --rdzv_endpoint 127.0.0.1:0"
    torchrun = f'"$1" -m torch.distributed.run --rdzv_backend c10d --local_addr 127.0.0.1 {options}'
    write_files(tmp_path, PROGRAM | {"run.sh": f"{torchrun} train.py first && exit 3"})
    result = run_launcher(tmp_path, "--exec", "sh", "run.sh", sys.executable)
    assert (result.stdout, result.returncode) == ("[0, 2] first 7\n", 3), result.stderr


def test_a_missing_command_is_named(tmp_path):
    result = run_launcher(tmp_path, "--exec", "no-such-command")
    assert result.returncode == 1 and "cannot run no-such-command" in result.stderr
