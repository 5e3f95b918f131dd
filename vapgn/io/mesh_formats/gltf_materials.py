"""The base colour of a glTF primitive: its factor, vertex colours and texture."""

from typing import NamedTuple

import numpy as np

from vapgn.geometry.mesh import DEFAULT_COLOR, NO_TEXTURE, WHITE
from vapgn.geometry.texture import WrapMode
from vapgn.io.mesh_formats.glb import GlbFile, Json

_WRAP_MODES: dict[int | None, WrapMode] = {33071: "clamp", 33648: "mirror"}


class Appearance(NamedTuple):
    colors: np.ndarray  # (vertices, 3), from 0 to 255
    uv: np.ndarray  # (vertices, 2)
    texture_index: int


def read_appearance(file: GlbFile, primitive: Json, vertex_count: int) -> Appearance:
    attributes = primitive["attributes"]
    factor, texture_info = _get_base_color(file, primitive)
    uv, texture_index = np.zeros(2), NO_TEXTURE
    if texture_info:
        transform = texture_info.get("extensions", {}).get("KHR_texture_transform", {})
        uv_name = f"TEXCOORD_{(texture_info | transform).get('texCoord', 0)}"
        if uv_name in attributes:
            uv = _transform_uv(file.read_accessor(attributes[uv_name]), transform)
            texture_index = _load_texture(file, texture_info["index"])

    has_color = factor or texture_index != NO_TEXTURE or "COLOR_0" in attributes
    colors = np.multiply(WHITE if has_color else DEFAULT_COLOR, factor[:3] if factor else 1)
    if "COLOR_0" in attributes:
        colors = colors * file.read_accessor(attributes["COLOR_0"], is_normalized=True)[:, :3]
    return Appearance(
        np.broadcast_to(colors, (vertex_count, 3)),
        np.broadcast_to(uv, (vertex_count, 2)),
        texture_index,
    )


def _get_base_color(file: GlbFile, primitive: Json) -> tuple[list[float] | None, Json | None]:
    """The material's factor and texture reference, each if it has one."""
    if "material" not in primitive:
        return None, None
    material = file.get_object("materials", primitive["material"])
    if specular := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
        return specular.get("diffuseFactor"), specular.get("diffuseTexture")
    metallic = material.get("pbrMetallicRoughness", {})
    return metallic.get("baseColorFactor"), metallic.get("baseColorTexture")


def _transform_uv(uv: np.ndarray, transform: Json) -> np.ndarray:
    """Applies KHR_texture_transform, and moves the origin from the top left to the bottom left."""
    angle = transform.get("rotation", 0)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    uv = (uv * transform.get("scale", 1)) @ rotation + transform.get("offset", 0)
    return np.asarray(uv * (1, -1) + (0, 1))


def _load_texture(file: GlbFile, index: int) -> int:
    texture = file.get_object("textures", index)
    # An extension, such as EXT_texture_webp, may hold the only source.
    sources = [
        s["source"] for s in (texture, *texture.get("extensions", {}).values()) if "source" in s
    ]
    if not sources:
        return NO_TEXTURE
    image = file.get_object("images", sources[0])
    sampler = file.get_object("samplers", texture["sampler"]) if "sampler" in texture else {}
    wrap_u, wrap_v = (_WRAP_MODES.get(sampler.get(key), "repeat") for key in ("wrapS", "wrapT"))
    uri = image.get("uri")
    return file.assets.load_texture(
        uri if uri and not uri.startswith("data:") else f"images[{sources[0]}]",
        lambda: file.read_uri(uri) if uri else bytes(file.read_buffer_view(image["bufferView"])),
        (wrap_u, wrap_v),
    )
