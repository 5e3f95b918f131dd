"""Finds the shapes in a directory of any layout, with each one's class and allowed splits."""

from dataclasses import replace
from pathlib import Path

from vapgn.config import SPLITS, PrepareConfig
from vapgn.data.mesh_directory import find_meshes
from vapgn.data.samples import Source
from vapgn.data.shapenet import CLASSES, find_shapenet
from vapgn.errors import UserError


def find_sources(
    directory: Path, config: PrepareConfig, meshes: Path | None = None
) -> list[Source]:
    for path in filter(None, [directory, meshes]):
        if not path.is_dir():
            raise UserError(f"{path} is not a directory")
    sources = find_shapenet(directory, meshes)
    if sources is None:
        sources = find_meshes(directory, config.up, config.front)
    elif config.up not in (None, "y") or config.front:
        raise UserError(f"{directory} is ShapeNet, whose axes are known; omit --up and --front")
    if not sources:
        raise UserError(f"{directory} holds no shapes")
    if config.varied_views and any(source.images for source in sources):
        raise UserError(f"{directory} has its own views, which cannot vary; omit --varied-views")
    if config.classes:
        sources = _filter_by_class(sources, config.classes)
    if config.split:
        splits = tuple(split for split, ratio in zip(SPLITS, config.split, strict=True) if ratio)
        sources = [replace(source, splits=splits) for source in sources]
    return [replace(source, root=meshes or directory) for source in sources]


def _filter_by_class(sources: list[Source], names: tuple[str, ...]) -> list[Source]:
    present = {source.category for source in sources}
    requested = {CLASSES.get(name, name) for name in names}
    if "paper" in requested - present:
        requested = requested - {"paper"} | (set(CLASSES.values()) & present or {"paper"})
    if missing := sorted(requested - present):
        raise UserError(f"there is no class {missing[0]}; there are {', '.join(sorted(present))}")
    return [source for source in sources if source.category in requested]
