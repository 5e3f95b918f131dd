"""Writes PLY and GLB test files with exact control over their contents."""

import io
import json
import struct

import numpy as np

POINTS = np.array([[1.5, -2.25, 3], [4, 5.125, -6], [7.75, 8, 0.5], [0, 0.25, 9], [2, 2.5, 1]])
NORMALS = np.array([[0, 0, 1], [0.6, 0.8, 0], [0, -1, 0], [-0.8, 0, 0.6], [1, 0, 0]])
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], np.float32)
PLY_ENCODINGS = "ascii", "binary_little_endian", "binary_big_endian"
_PLY_TYPE_CODES = {"uchar": "B", "ushort": "H", "int": "i", "float": "f", "double": "d"}
_GLTF_COMPONENT_TYPES = {"uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}


def encode_ply(encoding, *elements, comment="test"):
    """Each element is (name, property declarations, records)."""
    header, body = f"ply\nformat {encoding} 1.0\ncomment {comment}\n", b""
    for name, properties, records in elements:
        header += f"element {name} {len(records)}\n" + "".join(
            f"property {p}\n" for p in properties
        )
        for record in records:
            values = []
            for declaration, value in zip(properties, record, strict=True):
                match declaration.split():
                    case ["list", length_type, value_type, _]:
                        values += [(length_type, len(value)), *((value_type, v) for v in value)]
                    case [value_type, _]:
                        values.append((value_type, value))
            if encoding == "ascii":
                body += " ".join(str(value) for _, value in values).encode() + b"\n"
            else:
                order = ">" if "big" in encoding else "<"
                body += b"".join(struct.pack(order + _PLY_TYPE_CODES[t], v) for t, v in values)
    return f"{header}end_header\n".encode() + body


def create_vertex_element(vertices):
    return "vertex", ["float x", "float y", "float z"], vertices


def create_face_element(faces):
    return "face", ["list uchar int vertex_indices"], [[face] for face in faces]


def encode_png(image):
    image.save(file := io.BytesIO(), "png")
    return file.getvalue()


class GlbBuilder:
    """A scene with one node and one mesh. Tests edit `document`, `node` and `primitive`."""

    def __init__(self, positions=SQUARE, indices=(0, 1, 2, 0, 2, 3), **accessor_properties):
        self.buffer = b""
        self.node, self.primitive = {"mesh": 0}, {"attributes": {}}
        self.document = {
            "asset": {"version": "2.0"},
            "scenes": [{"nodes": [0]}],
            "nodes": [self.node],
            "meshes": [{"primitives": [self.primitive]}],
            "bufferViews": [],
            "accessors": [],
        }
        self.add_attribute("POSITION", positions, **accessor_properties)
        if indices is not None:
            self.primitive["indices"] = self.add_accessor(np.uint16(indices)[:, None])

    def add_view(self, content):
        view = {"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(content)}
        self.document["bufferViews"].append(view)
        self.buffer += content + bytes(-len(content) % 4)
        return len(self.document["bufferViews"]) - 1

    def add_accessor(self, array, **properties):
        accessor = {
            "bufferView": self.add_view(array.tobytes()),
            "componentType": _GLTF_COMPONENT_TYPES[array.dtype.name],
            "count": len(array),
            "type": {1: "SCALAR", 16: "MAT4"}.get(array.shape[1], f"VEC{array.shape[1]}"),
        }
        self.document["accessors"].append(accessor | properties)
        return len(self.document["accessors"]) - 1

    def add_attribute(self, name, array, **properties):
        self.primitive["attributes"][name] = self.add_accessor(array, **properties)

    def write(self, path):
        text = json.dumps(self.document | {"buffers": [{"byteLength": len(self.buffer)}]}).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self.buffer), b"BIN") + self.buffer
        path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
        return path
