"""Reads OFF files."""

import re
from pathlib import Path

import numpy as np

from vapgn.errors import check_declared_count
from vapgn.geometry.cloud import Cloud
from vapgn.geometry.mesh import DEFAULT_COLOR, Mesh, create_mesh
from vapgn.io.limits import check_face_count
from vapgn.io.parsing import (
    parse_rows,
    remove_comments,
    scale_colors,
    split_lines,
    triangulate_faces,
)

# ModelNet has no separator between the keyword and the counts.
_HEADER = re.compile(rb"(?:ST)?([CN]*)OFF\s*(\d+)\s+(\d+).*\n")


def read_off(path: Path) -> Mesh | Cloud:
    lines = split_lines(remove_comments(path.read_bytes()))
    if not (header := _HEADER.match(b"\n".join(lines[:3]) + b"\n")):
        raise ValueError("it does not begin with OFF and the counts of its vertices and faces")
    has_colors, has_normals = b"C" in header[1], b"N" in header[1]
    vertex_count, face_count = int(header[2]), int(header[3])
    lines = lines[header[0].count(b"\n") :]
    check_declared_count(vertex_count + face_count, len(lines), "vertices and faces")
    check_face_count(face_count)

    vertex_rows = parse_rows(lines[:vertex_count], 3, "vertex")
    vertices = vertex_rows.get_columns(0, 3)
    if not face_count:
        return Cloud(vertices, vertex_rows.get_columns(3, 3) if has_normals else None)

    face_rows = parse_rows(lines[vertex_count : vertex_count + face_count], 1, "face")
    sizes = face_rows.values[face_rows.starts].astype(int)
    if (is_short := (sizes < 0) | (sizes >= face_rows.lengths)).any():
        raise ValueError(f"face {is_short.argmax() + 1} has fewer vertices than it declares")
    triangulation = triangulate_faces(vertices, face_rows.slice_rows(1, sizes))
    if has_colors:
        vertex_colors = vertex_rows.get_columns(6 if has_normals else 3, 3)
        colors = scale_colors(vertex_colors)[triangulation.vertex_indices]
    else:
        face_colors = face_rows.slice_rows(1 + sizes, face_rows.lengths - 1 - sizes)
        colors = scale_colors(face_colors.get_columns(0, 3))[triangulation.face_indices, None]
    return create_mesh(triangulation.triangles, np.where(np.isnan(colors), DEFAULT_COLOR, colors))
