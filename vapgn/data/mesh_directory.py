"""A directory of meshes: flat, by class, or by class and split as ModelNet is."""

from pathlib import Path, PurePosixPath

from vapgn.config import SPLITS, Split
from vapgn.console import print_status
from vapgn.data.manifest import MANIFEST, SPLIT_NAMES, read_manifest
from vapgn.data.samples import TRAIN_OR_VAL, Source
from vapgn.errors import UserError
from vapgn.geometry.axes import compute_rotation
from vapgn.io.files import list_files_recursively
from vapgn.io.mesh_files import MESH_SUFFIXES

Labels = dict[str, tuple[str, tuple[Split, ...], str]]  # each file's class, splits and group


def find_meshes(directory: Path, up: str | None = None, front: str | None = None) -> list[Source]:
    """The meshes that the manifests in `directory` list or, without a manifest, all of them."""
    files = list_files_recursively(directory)
    meshes = [file for file in files if file.suffix.lower() in MESH_SUFFIXES]
    if not meshes:
        raise UserError(f"{directory} holds no mesh ({', '.join(MESH_SUFFIXES)})")
    if manifests := [file for file in files if file.name.lower() == MANIFEST]:
        labels, is_modelnet = _read_labels(directory, manifests), False
        if unlisted := sorted(set(map(str, meshes)) - set(labels)):
            print_status(
                f"Skipping {len(unlisted)} meshes that no manifest lists, such as {unlisted[0]}"
            )
    else:
        labels = _infer_labels(meshes)
        split_meshes = [mesh for mesh in meshes if labels[str(mesh)][1] != SPLITS]
        is_modelnet = bool(split_meshes) and all(mesh.suffix == ".off" for mesh in split_meshes)
    up = up or ("z" if is_modelnet else "y")
    compute_rotation(up, front)  # rejects parallel axes before anything is written
    return [
        Source(name, category, splits, directory / name, group, up, front)
        for name, (category, splits, group) in sorted(labels.items())
    ]


def _infer_labels(meshes: list[PurePosixPath]) -> Labels:
    """The class is the outermost directory that is not a split or a parent of all classes."""
    parents = {str(mesh): mesh.parent.parts for mesh in meshes}
    class_paths = {
        name: tuple(part for part in parts if part.lower() not in SPLIT_NAMES)
        for name, parts in parents.items()
    }

    def count_prefixes(length: int) -> int:
        return len({parts[:length] for parts in class_paths.values()})

    while count_prefixes(1) == 1 and min(map(len, class_paths.values())) > 1:
        if count_prefixes(2) == len(meshes) > 1:
            break  # one class, with a directory for each shape
        class_paths = {name: parts[1:] for name, parts in class_paths.items()}
    splits = {
        name: tuple(SPLIT_NAMES[part.lower()] for part in parts if part.lower() in SPLIT_NAMES)[:1]
        for name, parts in parents.items()
    }
    if ("val",) not in splits.values():
        splits |= {name: TRAIN_OR_VAL for name in splits if splits[name] == ("train",)}
    return {
        name: (next(iter(class_paths[name]), "object"), splits[name] or SPLITS, "")
        for name in parents
    }


def _read_labels(directory: Path, manifests: list[PurePosixPath]) -> Labels:
    labels: Labels = {}
    for manifest in manifests:
        for file, category, splits, group in read_manifest(directory / manifest):
            name = str(manifest.parent / file)
            category = category or next(iter(PurePosixPath(file).parent.parts), "object")
            label = category, splits, group
            if labels.setdefault(name, label) != label:
                raise UserError(
                    f"{directory / manifest} gives {name} two splits, classes or groups"
                )
    return labels
