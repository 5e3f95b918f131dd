"""ShapeNet in the layouts of Occupancy Networks, 3D-R2N2, and ShapeNetCore v1 and v2."""

from pathlib import Path

from vapgn.config import SPLITS, Split
from vapgn.data.samples import TRAIN_OR_VAL, Source
from vapgn.errors import UserError
from vapgn.io.files import list_visible_files

CLASSES = {
    "02691156": "airplane",
    "02828884": "bench",
    "02933112": "cabinet",
    "02958343": "car",
    "03001627": "chair",
    "03211117": "display",
    "03636649": "lamp",
    "03691459": "loudspeaker",
    "04090263": "rifle",
    "04256520": "sofa",
    "04379243": "table",
    "04401088": "telephone",
    "04530566": "vessel",
}
_SYNSET_GLOB = "0" + "[0-9]" * 7
_RENDERINGS, _VOXELS = "ShapeNetRendering", "ShapeNetVox32"
_POINTS, _V1, _V2 = "pointcloud.npz", "model.obj", "models/model_normalized.obj"


def find_shapenet(directory: Path, meshes: Path | None = None) -> list[Source] | None:
    """None if `directory` is not ShapeNet. `meshes` may hold the surfaces for 3D-R2N2."""
    if directory.resolve().name in (_RENDERINGS, _VOXELS):
        directory = (
            directory.parent if (directory.parent / _RENDERINGS).is_dir() else directory / ".."
        )
    renderings, voxels = (
        p if (p := directory / n).is_dir() else None for n in (_RENDERINGS, _VOXELS)
    )
    if meshes and not renderings:
        raise UserError(
            f"--meshes requires 3D-R2N2's renderings, but {directory} has no {_RENDERINGS}"
        )
    if not (found := _find_surfaces(meshes or directory)):
        if renderings:
            raise UserError(
                f"3D-R2N2 has no points, and {meshes or directory} holds neither ShapeNetCore nor "
                "Occupancy Networks' data; name the directory of either with --meshes"
            )
        return None

    root, surface = found
    sources = []
    for synset in sorted(path.name for path in (renderings or root).glob(f"{_SYNSET_GLOB}/")):
        if not (
            ids := [p.name for p in list_visible_files((renderings or root) / synset) if p.is_dir()]
        ):
            continue
        unlisted = _compute_r2n2_splits(ids) if renderings else dict.fromkeys(ids, SPLITS)
        splits = _read_split_lists(root / synset) or unlisted
        for model, split in sorted(splits.items()):
            name = f"{synset}/{model}"
            images = root / name / "img_choy2016" if surface == _POINTS else None
            grid = root / name / "model.binvox" if surface == _POINTS else None
            source = Source(
                name,
                CLASSES.get(synset, synset),
                split,
                surface=root / name / surface,
                # A model that is filed under several classes has different points in each.
                group=model if surface == _POINTS else "",
                front="-z" if surface == _V2 else "x",
                images=renderings / name / "rendering" if renderings else images,
                voxels=voxels / name / "model.binvox" if voxels else grid,
            )
            sources.append(source)
    return sources


def _find_surfaces(directory: Path) -> tuple[Path, str] | None:
    """The synsets' parent, which is `directory` or a child, and a shape's surface file name."""
    children = [
        path for path in list_visible_files(directory) if path.name not in (_RENDERINGS, _VOXELS)
    ]
    for roots in [directory], children:
        found = [(root, name) for root in roots if (name := _find_surface_name(root))]
        if len(found) > 1:
            names = " and ".join(root.name for root, _ in found)
            raise UserError(f"{directory} holds {names}; give one as SOURCE, or with --meshes")
        if found:
            return found[0]
    return None


def _find_surface_name(root: Path) -> str | None:
    return next((n for n in (_POINTS, _V1, _V2) if any(root.glob(f"{_SYNSET_GLOB}/*/{n}"))), None)


def _read_split_lists(synset: Path) -> dict[str, tuple[Split, ...]]:
    lists = {split: path for split in SPLITS if (path := synset / f"{split}.lst").is_file()}
    return {
        i: (split,) for split, path in lists.items() for i in path.read_text("utf-8-sig").split()
    }


def _compute_r2n2_splits(ids: list[str]) -> dict[str, tuple[Split, ...]]:
    """3D-R2N2 trains on the first 80% of the sorted ids."""
    return {m: TRAIN_OR_VAL if i < len(ids) * 4 // 5 else ("test",) for i, m in enumerate(ids)}
