"""Serves other libraries' import names from the modules of this package.

It runs at the startup of every child interpreter, so it imports only the standard library until a
served name is imported.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

_CHAMFER_3D = {"chamfer3d": "forward backward"}
_CHAMFERDIST = {"chamferdist": "ChamferDistance", "pytorch3d": "knn_gather knn_points"}

# For each import name, the attributes that it takes from each module of vapgn_ops.compat.
SERVED_MODULES: dict[str, dict[str, str]] = {
    "chamfer": {"pointr": "forward backward"},
    "chamfer_2D": _CHAMFER_3D,
    "chamfer_3D": _CHAMFER_3D,
    "chamfer_5D": _CHAMFER_3D,
    "chamfer_6D": _CHAMFER_3D,
    "chamferdist": _CHAMFERDIST,
    "chamferdist.chamfer": _CHAMFERDIST,
    "emd": {"emd": "forward backward"},
    "emd_cuda": {"emd_cuda": "approxmatch_forward matchcost_backward matchcost_forward"},
    "kaolin": {},
    "kaolin.metrics": {},
    "kaolin.metrics.pointcloud": {"kaolin": "chamfer_distance f_score sided_distance"},
    "kaolin.metrics.trianglemesh": {"kaolin": "point_to_mesh_distance"},
    "kaolin.metrics.voxelgrid": {"kaolin": "iou"},
    "knn_cuda": {"knn_cuda": "KNN"},
    "pointnet2_ops": {},
    "pointnet2_ops._ext": {
        "pointnet2_ops._ext": "ball_query furthest_point_sampling gather_points gather_points_grad "
        "group_points group_points_grad three_interpolate three_interpolate_grad three_nn"
    },
    "pointnet2_ops._version": {"pointnet2_ops": "__version__"},
    "pointnet2_ops.pointnet2_modules": {
        "pointnet2_ops.pointnet2_modules": "PointnetFPModule PointnetSAModule PointnetSAModuleMSG "
        "build_shared_mlp"
    },
    "pointnet2_ops.pointnet2_utils": {
        "pointnet2_ops.pointnet2_utils": "GroupAll QueryAndGroup ball_query furthest_point_sample "
        "gather_operation grouping_operation three_interpolate three_nn"
    },
    "pytorch3d": {},
    "pytorch3d.loss": {"pytorch3d": "chamfer_distance"},
    "pytorch3d.loss.chamfer": {"pytorch3d": "chamfer_distance"},
    "pytorch3d.ops": {"pytorch3d": "ball_query knn_gather knn_points sample_farthest_points"},
    "pytorch3d.ops.ball_query": {"pytorch3d": "ball_query"},
    "pytorch3d.ops.knn": {"pytorch3d": "_KNN knn_gather knn_points"},
    "pytorch3d.ops.sample_farthest_points": {"pytorch3d": "sample_farthest_points"},
    "pytorch3d.ops.utils": {"pytorch3d": "masked_gather"},
    "simple_knn": {},
    "simple_knn._C": {"simple_knn": "distCUDA2"},
    "StructuralLosses": {},
    "StructuralLosses.StructuralLossesBackend": {
        "structural_losses": "ApproxMatch MatchCost MatchCostGrad NNDistance NNDistanceGrad"
    },
    "StructuralLosses.match_cost": {"structural_losses": "match_cost"},
    "StructuralLosses.nn_distance": {"structural_losses": "nn_distance"},
}

# PoinTr imports these whatever the model. They import, and every function in them raises.
PLACEHOLDER_MODULES = ("cubic_feature_sampling", "gridding", "gridding_distance")


def install_import_hook() -> None:
    """Serves the import names in docs/drop-in.md in this process, unless they are installed.

    Call it before those imports. `python -m vapgn_ops.compat` does so in child processes too.
    """
    # This file may be loaded twice, by path and by name, so the class's identity can differ.
    if not any(type(finder).__name__ == CompatImporter.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, CompatImporter())
    if not hasattr(importlib, "find_loader"):  # ChamferDistancePytorch calls it; 3.12 removed it
        vars(importlib)["find_loader"] = _find_loader


class CompatImporter:
    """The finder and loader of the served modules. Each is a package."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent, served_name = name.rpartition(".")[0], _get_served_name(name)
        is_parent_served = getattr(sys.modules.get(parent), "__loader__", None) is self
        # Within a real package, only a compiled extension that was never built is served.
        is_extension = name.rpartition(".")[2].startswith(("_", "StructuralLosses"))
        is_served = name in PLACEHOLDER_MODULES or (
            served_name in SERVED_MODULES and (not parent or is_parent_served or is_extension)
        )
        if not (is_served or is_parent_served):
            return None
        specs = (f.find_spec(name, path, target) for f in self._list_other_finders())
        installed = next(filter(None, specs), None)
        # A namespace package is only a directory, such as that of an extension's sources.
        if installed is not None and (installed.origin is not None or not is_served):
            return installed
        if not is_served:
            # With its `name` set, `from parent import leaf` would replace this message.
            raise ModuleNotFoundError(_describe_missing(name))
        spec = ModuleSpec(name, self, origin="vapgn_ops.compat")  # type: ignore[arg-type]
        directories = installed.submodule_search_locations if installed else None
        spec.submodule_search_locations = list(directories or [])
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Selects Python's default module object."""

    def exec_module(self, module: ModuleType) -> None:
        name = _get_served_name(module.__name__)
        vars(module)["__getattr__"] = partial(_get_missing_attribute, name)
        for child in SERVED_MODULES:  # first, so that a function replaces a submodule of its name
            parent, _, leaf = child.rpartition(".")
            if parent == name:
                importlib.import_module(f"{module.__name__}.{leaf}")
        for source_name, attributes in SERVED_MODULES.get(name, {}).items():
            source = importlib.import_module(f"vapgn_ops.compat.{source_name}")
            vars(module).update({key: getattr(source, key) for key in attributes.split()})

    def _list_other_finders(self) -> list[Any]:
        return [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]


def _get_served_name(name: str) -> str:
    """The build of StructuralLosses copies it into a package of the repository, of any name."""
    parts = name.split(".")
    start = parts.index("StructuralLosses") if "StructuralLosses" in parts else 0
    return ".".join(parts[start:])


def _get_missing_attribute(module_name: str, name: str) -> Callable[..., NoReturn]:
    message = _describe_missing(f"{module_name}.{name}")
    if module_name not in PLACEHOLDER_MODULES or name.startswith("_"):
        raise AttributeError(message)

    def raise_not_provided(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(message)

    return raise_not_provided


def _describe_missing(name: str) -> str:
    return f"vapgn_ops.compat does not provide {name}; install {name.partition('.')[0]} to use it"


def _find_loader(name: str, path: object = None) -> object:
    spec = importlib.util.find_spec(name)
    return None if spec is None else spec.loader
