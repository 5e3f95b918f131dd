"""Reads the default scene of a GLB file, in its rest pose."""

from pathlib import Path

import numpy as np

from vapgn.geometry.cloud import Cloud
from vapgn.geometry.mesh import Mesh, concatenate_meshes, create_mesh
from vapgn.io.limits import check_face_count
from vapgn.io.mesh_formats.assets import AssetLoader
from vapgn.io.mesh_formats.glb import GlbFile, Json
from vapgn.io.mesh_formats.gltf_materials import read_appearance
from vapgn.io.parsing import gather_rows

_POINTS, _TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN = 0, 4, 5, 6
_INSTANCING = "EXT_mesh_gpu_instancing"
# Prefixes of the extensions that are implemented here or cannot change the geometry.
_SUPPORTED_EXTENSIONS = (
    *(_INSTANCING, "KHR_mesh_quantization"),
    *("KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_"),
)


def read_glb(path: Path, assets: AssetLoader) -> Mesh | Cloud:
    file = GlbFile(path, assets)
    for extension in file.document.get("extensionsRequired", []):
        if not extension.startswith(_SUPPORTED_EXTENSIONS):
            raise ValueError(f"it requires the extension {extension}; export it without that")
    try:
        return _read_scene(file)
    except KeyError as error:
        raise ValueError(f"it is not valid glTF: {error} is missing or unknown") from error


def _read_scene(file: GlbFile) -> Mesh | Cloud:
    transforms = _compute_world_transforms(file)
    primitives = [
        (index, node, primitive)
        for index in transforms
        if "mesh" in (node := file.get_object("nodes", index))
        for primitive in file.get_object("meshes", node["mesh"])["primitives"]
        if "POSITION" in primitive["attributes"]
    ]
    check_face_count(sum(_count_faces(file, node, primitive) for _, node, primitive in primitives))

    meshes, clouds = [], [np.empty((0, 3))]
    for index, node, primitive in primitives:
        positions = _read_positions(file, node, primitive)
        if "skin" in node and "JOINTS_0" in primitive["attributes"]:
            instances = _apply_skin(file, node, primitive, positions, transforms)[None]
        else:
            instances = _transform_points(
                transforms[index] @ _read_instances(file, node), positions
            )
        indices = np.arange(len(positions))
        if "indices" in primitive:
            indices = gather_rows(indices, file.read_accessor(primitive["indices"])[:, 0], "vertex")
        mode = primitive.get("mode", _TRIANGLES)
        if mode >= _TRIANGLES:
            meshes.append(_create_instances(file, primitive, instances, _list_faces(indices, mode)))
        elif mode == _POINTS:
            clouds.append(instances[:, indices].reshape(-1, 3))
    return concatenate_meshes(meshes) if meshes else Cloud(np.concatenate(clouds))


def _compute_world_transforms(file: GlbFile) -> dict[int, np.ndarray]:
    """The 4 x 4 matrix of each node in the scene, by index."""
    if file.document.get("scenes"):
        roots = file.get_object("scenes", file.document.get("scene", 0)).get("nodes", [])
    else:
        nodes = file.document.get("nodes", [])
        roots = set(range(len(nodes))).difference(*(node.get("children", []) for node in nodes))
    transforms, stack = {}, [(root, np.eye(4)) for root in roots]
    while stack:
        index, parent_transform = stack.pop()
        if index in transforms:
            raise ValueError(f"it is not valid glTF: nodes[{index}] has several parents")
        node = file.get_object("nodes", index)
        if "matrix" in node:
            transforms[index] = parent_transform @ np.reshape(node["matrix"], (4, 4)).T
        else:
            transforms[index] = parent_transform @ _compose_transforms(node)[0]
        stack += [(child, transforms[index]) for child in node.get("children", [])]
    return transforms


def _compose_transforms(properties: Json) -> np.ndarray:
    """(N, 4, 4) from the translation, rotation and scale in `properties`, each one row or N."""
    from scipy.spatial.transform import Rotation  # which is slow to import

    rotation = Rotation.from_quat(np.atleast_2d(properties.get("rotation", (0, 0, 0, 1))))
    linear = rotation.as_matrix() * np.atleast_2d(properties.get("scale", 1))[:, None]
    translation = np.atleast_2d(properties.get("translation", 0))
    matrices = np.tile(np.eye(4), (max(len(linear), len(translation)), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = linear, translation
    return matrices


def _transform_points(matrices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(N, V, 3) from `matrices`, (N, 4, 4), and `points`, (V, 3) or (N, V, 3)."""
    return np.asarray(points @ matrices[:, :3, :3].transpose(0, 2, 1) + matrices[:, None, :3, 3])


def _get_instance_accessors(node: Json) -> dict[str, int]:
    return node.get("extensions", {}).get(_INSTANCING, {}).get("attributes", {})


def _read_instances(file: GlbFile, node: Json) -> np.ndarray:
    """(instances, 4, 4). Without instancing, that is one identity matrix."""
    accessors = _get_instance_accessors(node)
    return _compose_transforms({key.lower(): file.read_accessor(i) for key, i in accessors.items()})


def _count_faces(file: GlbFile, node: Json, primitive: Json) -> int:
    """Includes every instance, and reads no buffer."""
    accessor = primitive.get("indices", primitive["attributes"]["POSITION"])
    index_count = file.get_object("accessors", accessor)["count"]
    counts = [
        file.get_object("accessors", i)["count"] for i in _get_instance_accessors(node).values()
    ]
    is_connected = primitive.get("mode") in (_TRIANGLE_STRIP, _TRIANGLE_FAN)
    return (index_count - 2 if is_connected else index_count // 3) * max(counts, default=1)


def _read_positions(file: GlbFile, node: Json, primitive: Json) -> np.ndarray:
    """(V, 3), with the morph targets at their default weights."""
    accessor = primitive["attributes"]["POSITION"]
    if not file.get_object("accessors", accessor).keys() & {"bufferView", "sparse"}:
        extensions = ", ".join(primitive.get("extensions", ["an extension"]))
        raise ValueError(f"its vertices require {extensions}; export it without that")
    positions = file.read_accessor(accessor)
    weights = node.get("weights") or file.get_object("meshes", node["mesh"]).get("weights", [])
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and "POSITION" in target:
            positions += weight * file.read_accessor(target["POSITION"])
    return positions


def _apply_skin(
    file: GlbFile,
    node: Json,
    primitive: Json,
    positions: np.ndarray,
    transforms: dict[int, np.ndarray],
) -> np.ndarray:
    """(V, 3) world positions. The joints determine them, and the node's transform does not."""
    skin, attributes = file.get_object("skins", node["skin"]), primitive["attributes"]
    matrices = np.stack([transforms.get(joint, np.eye(4)) for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        inverses = file.read_accessor(skin["inverseBindMatrices"])[: len(matrices)]
        matrices = matrices @ inverses.reshape(-1, 4, 4).transpose(0, 2, 1)
    blended = np.zeros((len(positions), 4, 4))
    for name in (name for name in attributes if name.startswith("JOINTS_")):
        joints = file.read_accessor(attributes[name]).astype(int)
        weights = file.read_accessor(attributes[name.replace("JOINTS", "WEIGHTS")], True)
        blended += np.einsum("vj,vjab->vab", weights, matrices[joints])
    return _transform_points(blended, positions[:, None])[:, 0]


def _list_faces(indices: np.ndarray, mode: int) -> np.ndarray:
    """(F, 3) vertex indices."""
    if mode == _TRIANGLES:
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    faces = np.stack([indices[:-2], indices[1:-1], indices[2:]], 1)
    if mode == _TRIANGLE_FAN:
        faces[:, 0] = indices[:1]
    return faces


def _create_instances(
    file: GlbFile, primitive: Json, instances: np.ndarray, faces: np.ndarray
) -> Mesh:
    """One mesh from the primitive's vertex positions in each instance, (N, V, 3)."""
    triangles = instances[:, faces].reshape(-1, 3, 3)
    if not file.assets.load_materials:
        return create_mesh(triangles)
    colors, uv, texture_index = read_appearance(file, primitive, instances.shape[1])
    faces = np.tile(faces, (len(instances), 1))
    return create_mesh(triangles, colors[faces], uv[faces], texture_index)
