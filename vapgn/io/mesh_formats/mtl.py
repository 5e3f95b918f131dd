"""Reads the diffuse colours and textures of Wavefront MTL files."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vapgn.geometry.mesh import DEFAULT_COLOR, NO_TEXTURE
from vapgn.geometry.texture import WrapMode
from vapgn.io.mesh_formats.assets import AssetLoader
from vapgn.io.parsing import split_lines

_MAP_OPTION = re.compile(
    r"-(?:(o|s|t|mm|bm|boost|texres)((?:\s+[-+]?[\d.]+(?:e[-+]?\d+)?(?=\s)){1,3})"
    r"|(clamp|blendu|blendv|cc|imfchan|type|colorspace)\s+(\S+))\s+"
)


class Material(NamedTuple):
    color: tuple[float, ...] = DEFAULT_COLOR
    texture_index: int = NO_TEXTURE
    uv_scale: tuple[float, ...] = (1, 1)
    uv_offset: tuple[float, ...] = (0, 0)


def read_materials(libraries: list[str], names: list[str], assets: AssetLoader) -> list[Material]:
    """The material for each of `names`. `libraries` has the argument of each `mtllib` statement."""
    definitions: dict[str, tuple[Path, dict[bytes, str]]] = {}
    for library in dict.fromkeys(libraries):
        # One statement may list several files, and a file name may contain spaces.
        for reference in re.split(r'(?i)(?<=\.mtl)"?\s+', library):
            try:
                path = assets.find_file(reference.strip('"'))
                definitions |= {n: (path, s) for n, s in _parse_library(path).items()}
            except OSError as error:
                assets.warnings.append(f"the materials of {reference} are not rendered: {error}")
    return [
        _create_material(*definitions[name], assets) if name in definitions else Material()
        for name in names
    ]


def decode_arguments(arguments: bytes) -> str:
    """A statement's name or path, without a trailing comment. A name may itself contain `#`."""
    return os.fsdecode(arguments.partition(b" # ")[0].strip())


def _parse_library(path: Path) -> dict[str, dict[bytes, str]]:
    """For each material's name, its statements' arguments by lower-case keyword."""
    materials: dict[str, dict[bytes, str]] = {}
    statements: dict[bytes, str] = {}
    for line in split_lines(path.read_bytes()):
        keyword, _, arguments = line.replace(b"\t", b" ").partition(b" ")
        if keyword.lower() == b"newmtl":
            statements = materials.setdefault(decode_arguments(arguments), {})
        else:
            statements[keyword.lower()] = decode_arguments(arguments)
    return materials


def _create_material(path: Path, statements: dict[bytes, str], assets: AssetLoader) -> Material:
    material = Material()
    if components := re.findall(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?", statements.get(b"kd", "")):
        color = np.resize([255 * float(c.replace(",", ".")) for c in components], 3)
        material = Material(tuple(color))
    if not (reference := statements.get(b"map_kd")):
        return material

    options = {}
    while option := _MAP_OPTION.match(reference):
        options[option[1] or option[3]] = (option[2] or option[4]).split()
        reference = reference[option.end() :]
    mode: WrapMode = "clamp" if options.get("clamp") == ["on"] else "repeat"
    return material._replace(
        texture_index=assets.load_texture_file(reference.strip('"'), path.parent, (mode, mode)),
        uv_scale=tuple(map(float, [*options.get("s", [1]), 1][:2])),
        uv_offset=tuple(map(float, [*options.get("o", [0]), 0][:2])),
    )
