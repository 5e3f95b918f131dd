"""Writes synthetic meshes for pretraining, as a directory that `prepare` reads."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from vapgn.config import GenerateConfig, check_worker_count
from vapgn.console import create_progress_bar, print_status
from vapgn.data.manifest import MANIFEST
from vapgn.data.samples import Source
from vapgn.data.sources import find_sources
from vapgn.data.store import Store
from vapgn.errors import UserError, wrap_write_errors
from vapgn.geometry.mesh import Mesh
from vapgn.io.files import list_visible_files, lock_directory, write_atomically
from vapgn.synthetic.procedural import BUILDERS, generate_shape
from vapgn.synthetic.recombine import recombine_meshes

_JOIN_PROBABILITY = 0.6  # the other recombined shapes deform a single mesh


def generate(
    out: Path,
    config: GenerateConfig | None = None,
    recombine: tuple[Path, Path] | None = None,
    workers: int | None = None,
) -> None:
    """Writes `out`/<class>/<name>.ply, and a manifest that puts every shape in the train split.

    With `recombine`, (SOURCE, DATA), the shapes derive from the meshes in SOURCE that are in the
    train split of DATA. Otherwise they are procedural. A shape depends only on the seed, its class
    and its number.
    """
    config = config or GenerateConfig()
    check_worker_count(workers)
    sources = _find_training_sources(*recombine) if recombine else {name: [] for name in BUILDERS}
    if missing := sorted(set(config.classes) - set(sources)):
        raise UserError(f"there is no class {missing[0]}; there are {', '.join(sorted(sources))}")
    if list_visible_files(out):
        raise UserError(f"{out} is not empty; choose a new directory")
    categories = sorted(config.classes or sources)
    # A class with few meshes has few combinations, so it gets fewer shapes.
    weights = np.sqrt([len(sources[category]) or 1 for category in categories])
    counts = np.diff(np.round(config.count * weights.cumsum() / weights.sum()), prepend=0)
    kind = "recombined" if recombine else "procedural"
    files = {
        f"{category}/{kind}-{config.seed}-{index:05}.ply": category
        for category, count in zip(categories, counts, strict=True)
        for index in range(int(count))
    }
    with lock_directory(out, "generate"), create_progress_bar() as bar:
        results = Parallel(workers or -1, return_as="generator")(
            delayed(_write_shape)(out, file, category, sources[category])
            for file, category in files.items()
        )
        for _ in bar.track(results, len(files), description="Generating"):
            pass
        with write_atomically(out / MANIFEST) as path, path.open("w", encoding="utf-8") as manifest:
            rows = [
                (f"./{file}", "train") for file in files
            ]  # "./" keeps a spreadsheet's cell text
            csv.writer(manifest, lineterminator="\n").writerows([("file", "split"), *rows])
    print_status(f"{out} holds {len(files)} {kind} shapes; see vapgn prepare")


def _find_training_sources(directory: Path, data: Path) -> dict[str, list[Source]]:
    store = Store(data)
    names = {store.shapes[row].name for row in store.rows("train")}
    sources = defaultdict(list)
    for source in find_sources(directory, store.config):
        if source.name in names and source.surface.suffix != ".npz":
            sources[source.category].append(source)
    if not sources:
        raise UserError(f"{directory} has no mesh that is in the train split of {data}")
    return sources


def _write_shape(directory: Path, file: str, category: str, sources: list[Source]) -> None:
    rng = np.random.default_rng(list(file.encode(errors="replace")))
    mesh = _recombine_sources(sources, rng) if sources else generate_shape(category, rng)
    (directory / file).parent.mkdir(parents=True, exist_ok=True)
    with wrap_write_errors(directory / file):
        mesh.to_trimesh().export(directory / file)


def _recombine_sources(sources: list[Source], rng: np.random.Generator) -> Mesh:
    count = min(1 + (rng.random() < _JOIN_PROBABILITY), len(sources))
    meshes = [sources[index].read_mesh() for index in rng.permutation(len(sources))[:count]]
    return recombine_meshes(meshes[0], meshes[-1], rng)
