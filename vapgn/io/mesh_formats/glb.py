"""Parses the GLB container of glTF 2.0: its JSON document, buffers and accessors."""

import base64
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from vapgn.errors import check_declared_count, check_limit
from vapgn.io import limits
from vapgn.io.mesh_formats.assets import AssetLoader

Json = dict[str, Any]

_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class GlbFile:
    def __init__(self, path: Path, assets: AssetLoader) -> None:
        content = memoryview(path.read_bytes())
        if len(content) < 20 or content[:4] != b"glTF":
            raise ValueError("it does not begin with a GLB header")
        version, file_size, json_size = struct.unpack_from("<3I", content, 4)
        if version != 2:
            raise ValueError(f"it is glTF version {version}; convert it to version 2")
        check_declared_count(file_size, len(content), "bytes")
        try:
            self.document: Json = json.loads(bytes(content[20 : 20 + json_size]).rstrip(b"\0"))
        except ValueError as error:
            raise ValueError(f"its JSON chunk is invalid: {error}") from error
        self.assets = assets
        self._binary_chunk = content[20 + json_size + 8 :]
        self._buffers: dict[int, memoryview] = {}

    def get_object(self, collection: str, index: int) -> Json:
        """`document[collection][index]`."""
        if not 0 <= index < len(objects := self.document.get(collection, [])):
            raise ValueError(f"it refers to {collection}[{index}], which it does not define")
        return objects[index]

    def read_uri(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        return self.assets.find_file(unquote(uri)).read_bytes()

    def read_buffer_view(self, index: int) -> memoryview:
        view = self.get_object("bufferViews", index)
        if view["buffer"] not in self._buffers:
            uri = self.get_object("buffers", view["buffer"]).get("uri")
            content = memoryview(self.read_uri(uri)) if uri else self._binary_chunk
            self._buffers[view["buffer"]] = content
        return self._buffers[view["buffer"]][view.get("byteOffset", 0) :][: view["byteLength"]]

    def read_accessor(self, index: int, is_normalized: bool = False) -> np.ndarray:
        """(count, components) float64. `is_normalized` scales integers even without the flag."""
        accessor = self.get_object("accessors", index)
        dtype = np.dtype(_DTYPES[accessor["componentType"]])
        shape = accessor["count"], _COMPONENT_COUNTS[accessor["type"]]
        check_limit(shape[0], 3 * limits.MAX_FACES, "values in an accessor")
        values = (
            self._read_array(accessor, dtype, shape)
            if "bufferView" in accessor
            else np.zeros(shape)
        )
        if sparse := accessor.get("sparse"):
            index_dtype = np.dtype(_DTYPES[sparse["indices"]["componentType"]])
            rows = self._read_array(sparse["indices"], index_dtype, (sparse["count"], 1))[:, 0]
            values[rows.astype(int)] = self._read_array(
                sparse["values"], dtype, (len(rows), shape[1])
            )
        if dtype.kind != "f" and (is_normalized or accessor.get("normalized")):
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _read_array(self, source: Json, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        content = self.read_buffer_view(source["bufferView"])[source.get("byteOffset", 0) :]
        row_size = shape[1] * dtype.itemsize
        stride = self.get_object("bufferViews", source["bufferView"]).get("byteStride") or row_size
        check_declared_count(
            (shape[0] - 1) * stride + row_size, len(content), "bytes in an accessor"
        )
        return np.ndarray(shape, dtype, content, strides=(stride, dtype.itemsize)).astype(
            np.float64
        )
