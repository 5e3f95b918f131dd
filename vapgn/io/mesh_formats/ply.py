"""Reads PLY meshes and clouds, and writes PLY clouds."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vapgn.geometry.cloud import Cloud
from vapgn.geometry.mesh import DEFAULT_COLOR, NO_TEXTURE, WHITE, Mesh, create_mesh
from vapgn.io.columns import create_cloud_from_fields
from vapgn.io.mesh_formats.assets import AssetLoader
from vapgn.io.mesh_formats.ply_elements import Element, parse_elements
from vapgn.io.parsing import RaggedArray, Triangulation, scale_colors, triangulate_faces

_TYPE_NAMES = {"float32": "float", "float64": "double", "uint8": "uchar"}
_COLOR_NAMES = (
    ("red", "green", "blue"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
    ("r", "g", "b"),
)
_UV_NAMES = ("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t")
_EMPTY_ELEMENT = Element({}, {}, {})


def write_ply(path: Path, points: np.ndarray, **properties: np.ndarray) -> None:
    """Writes `points` in their own dtype. Each of `properties` has a value for every point."""
    columns = dict(zip("xyz", points.T, strict=True)) | properties
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property {_TYPE_NAMES[values.dtype.name]} {name}" for name, values in columns.items()),
        "end_header\n",
    ]
    path.write_bytes(
        "\n".join(header).encode() + np.rec.fromarrays(list(columns.values())).tobytes()
    )


def read_ply(path: Path, assets: AssetLoader) -> Mesh | Cloud:
    elements, header = parse_elements(path.read_bytes())
    vertex, face, strips = (
        elements.get(n, _EMPTY_ELEMENT) for n in ("vertex", "face", "tristrips")
    )
    cloud = create_cloud_from_fields(vertex.scalars)
    if (faces := _get_vertex_indices(face)) is None:
        if (strip_indices := _get_vertex_indices(strips)) is None:
            return cloud
        face, faces = _EMPTY_ELEMENT, _convert_strips(strip_indices)
    triangulation = triangulate_faces(cloud.points, faces)

    colors = np.array(DEFAULT_COLOR)
    if (face_colors := _get_colors(face)) is not None:
        colors = face_colors[triangulation.face_indices, None]
    elif (vertex_colors := _get_colors(vertex)) is not None:
        colors = vertex_colors[triangulation.vertex_indices]

    texture_indices = _load_textures(header, face, triangulation, assets)
    if not assets.textures or (uv := _get_uv(vertex, face, faces, triangulation)) is None:
        return create_mesh(triangulation.triangles, colors)
    texture_indices[np.isnan(uv).any((1, 2))] = NO_TEXTURE
    colors = np.where(texture_indices[:, None, None] == NO_TEXTURE, colors, WHITE)
    return create_mesh(triangulation.triangles, colors, uv, texture_indices)


def _get_vertex_indices(element: Element) -> RaggedArray | None:
    """None if `element` has no records."""
    name = next((name for name in element.lists if name.startswith("vertex_ind")), None)
    indices = element.lists[name] if name else next(iter(element.lists.values()), None)
    return indices if indices and len(indices.lengths) else None


def _convert_strips(strips: RaggedArray) -> RaggedArray:
    """Triangles from triangle strips, within which -1 starts a new strip."""
    indices = np.insert(strips.values.astype(int), strips.starts, -1)
    triangles = np.stack([indices[:-2], indices[1:-1], indices[2:]], 1)
    triangles = triangles[(triangles != -1).all(1)]
    return RaggedArray(triangles.ravel(), np.full(len(triangles), 3))


def _find_names(element: Element, candidates: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return next((names for names in candidates if element.scalars.keys() >= set(names)), ())


def _get_colors(element: Element) -> np.ndarray | None:
    if not (names := _find_names(element, _COLOR_NAMES)):
        return None
    colors = np.stack([element.scalars[name] for name in names], 1)
    if element.type_codes[names[0]] in "efd":
        return scale_colors(colors)
    return colors / 257 if colors.max(initial=0) > 255 else colors


def _get_uv(
    vertex: Element, face: Element, faces: RaggedArray, triangulation: Triangulation
) -> np.ndarray | None:
    """(T, 3, 2) texture coordinates, with NaN for a face that has none."""
    if (texcoord := face.lists.get("texcoord")) is not None:
        has_uv = texcoord.lengths == 2 * faces.lengths
        values = texcoord.slice_rows(0, texcoord.lengths * has_uv).values
        uv = np.full((len(faces.values), 2), np.nan)
        uv[has_uv.repeat(faces.lengths)] = values.reshape(-1, 2)
        return uv[triangulation.corner_indices]
    if names := _find_names(vertex, _UV_NAMES):
        return np.stack([vertex.scalars[name] for name in names], 1)[triangulation.vertex_indices]
    return None


def _load_textures(
    header: list[bytes], face: Element, triangulation: Triangulation, assets: AssetLoader
) -> np.ndarray:
    """(T,) texture indices. The header's comments name the files, as MeshLab writes them."""
    numbers = face.scalars.get("texnumber")
    numbers = np.zeros(1) if numbers is None else numbers[triangulation.face_indices]
    texture_indices = np.full(len(triangulation.triangles), NO_TEXTURE)
    names = re.findall(rb"(?im)^comment[ \t]+TextureFile[ \t]+(.+)", b"\n".join(header))
    for number, name in enumerate(map(os.fsdecode, names)):
        index = assets.load_texture_file(name, assets.directory)
        texture_indices = np.where(numbers == number, index, texture_indices)
    return texture_indices
