"""Reads Wavefront OBJ files."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vapgn.geometry.cloud import Cloud
from vapgn.geometry.mesh import NO_TEXTURE, WHITE, Mesh, create_mesh
from vapgn.io.limits import check_face_count
from vapgn.io.mesh_formats.assets import AssetLoader
from vapgn.io.mesh_formats.mtl import decode_arguments, read_materials
from vapgn.io.parsing import (
    RaggedArray,
    count_tokens,
    normalize_nans,
    parse_numbers,
    parse_rows,
    scale_colors,
    split_lines,
    triangulate_faces,
)


@dataclass
class _Statements:
    """The arguments of a file's statements, by keyword."""

    vertices: list[bytes] = field(default_factory=list)
    normals: list[bytes] = field(default_factory=list)
    uv: list[bytes] = field(default_factory=list)
    faces: list[bytes] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    material_indices: dict[str, int] = field(default_factory=lambda: {"": 0})
    # For each face: the numbers of `vertices` and of `uv` that precede it, and its material index.
    face_states: list[int] = field(default_factory=list)


def read_obj(path: Path, assets: AssetLoader) -> Mesh | Cloud:
    statements = _collect_statements(path.read_bytes())
    if not statements.vertices:
        raise ValueError("it has no vertex statement (v x y z) in UTF-8 text")
    vertex_rows = parse_rows(statements.vertices, 3, "vertex")
    vertices = vertex_rows.get_columns(0, 3)
    if not statements.faces:
        if len(statements.normals) != len(vertices):
            return Cloud(vertices)
        return Cloud(vertices, parse_rows(statements.normals, 3, "normal").get_columns(0, 3))

    sizes = count_tokens(statements.faces)
    if sizes[-1] < 3:
        raise ValueError("it is truncated: its last face has fewer than 3 vertices")
    vertex_counts, uv_counts, material_indices = np.reshape(statements.face_states, (-1, 3)).T
    corners = b"\n".join(statements.faces)  # each is v, v/vt, v//vn or v/vt/vn
    vertex_indices = _resolve_indices(re.sub(rb"/\S*", b"", corners), vertex_counts.repeat(sizes))
    triangulation = triangulate_faces(vertices, RaggedArray(vertex_indices, sizes))
    if not assets.load_materials:
        return create_mesh(triangulation.triangles)

    materials = read_materials(statements.libraries, list(statements.material_indices), assets)
    face_materials = material_indices[triangulation.face_indices]
    colors, texture_indices, uv_scales, uv_offsets = (
        np.array(values)[face_materials, None] for values in zip(*materials, strict=True)
    )
    vertex_colors = scale_colors(vertex_rows.get_columns(3, 3))[triangulation.vertex_indices]
    colors = np.where(np.isnan(vertex_colors), colors, vertex_colors)
    if not assets.textures:
        return create_mesh(triangulation.triangles, colors)

    uv = _gather_uv(statements.uv, corners, uv_counts.repeat(sizes))[triangulation.corner_indices]
    texture_indices = np.where(np.isnan(uv).any((1, 2)), NO_TEXTURE, texture_indices[:, 0])
    # A texture replaces Kd, which exporters set to an arbitrary grey or to black beside one.
    colors[texture_indices != NO_TEXTURE] = WHITE
    return create_mesh(
        triangulation.triangles, colors, uv * uv_scales + uv_offsets, texture_indices
    )


def _collect_statements(content: bytes) -> _Statements:
    check_face_count(content.count(b"\nf "))
    content = re.sub(rb"\\\r?\n(?![A-Za-z#])", b" ", content).replace(b"\t", b" ")
    statements, material_index = _Statements(), 0
    rows = {b"v": statements.vertices, b"vn": statements.normals, b"vt": statements.uv}
    for line in split_lines(normalize_nans(content)):
        keyword, _, arguments = line.partition(b" ")
        if keyword in rows:
            rows[keyword].append(arguments.partition(b"#")[0])
        elif keyword == b"f":
            statements.faces.append(arguments.partition(b"#")[0])
            statements.face_states += len(statements.vertices), len(statements.uv), material_index
        elif keyword == b"usemtl":
            indices = statements.material_indices
            material_index = indices.setdefault(decode_arguments(arguments), len(indices))
        elif keyword == b"mtllib":
            statements.libraries.append(decode_arguments(arguments))
        elif keyword == b"surf":
            raise ValueError("it has free-form surfaces (surf); export it as polygons")
    check_face_count(len(statements.faces))
    return statements


def _resolve_indices(text: bytes, preceding_counts: np.ndarray) -> np.ndarray:
    """Makes indices zero-based. A negative one counts back from its face's line."""
    indices = parse_numbers(text)
    return np.where(indices < 0, indices + preceding_counts, indices - 1)


def _gather_uv(uv_lines: list[bytes], corners: bytes, preceding_counts: np.ndarray) -> np.ndarray:
    """(corners, 2) texture coordinates, with NaN where a corner refers to none that exists."""
    rows = parse_rows(uv_lines, 1, "texture coordinate")
    table = np.hstack([rows.get_columns(0, 1), rows.get_columns(1, 1, default=0)])
    tokens = ((corner + b"/").split(b"/")[1] or b"0" for corner in corners.split())
    indices = _resolve_indices(b"\n".join(tokens), preceding_counts)
    indices[(indices < 0) | (indices >= len(table))] = len(table)
    return np.vstack([table, [np.nan, np.nan]])[indices.astype(int)]
