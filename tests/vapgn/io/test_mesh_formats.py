"""The geometry of OBJ, OFF, PLY, STL and GLB files."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from tests.vapgn.io.writers import (
    PLY_ENCODINGS,
    SQUARE,
    GlbBuilder,
    create_face_element,
    create_vertex_element,
    encode_ply,
)
from vapgn.errors import UserError
from vapgn.io import limits
from vapgn.io.clouds import read_geometry
from vapgn.io.mesh_files import read_mesh_file

FORMATS = "obj", "off", *PLY_ENCODINGS
U_SHAPE = np.c_[[0, 3, 3, 2, 2, 1, 1, 0], [0, 0, 3, 3, 1, 1, 3, 3], np.zeros(8)]


def write_polygons(directory, format_name, vertices, faces):
    def join(values):
        return " ".join(map(str, values)) + "\n"

    if format_name == "obj":
        lines = [["v", *v] for v in vertices] + [["f", *np.add(f, 1)] for f in faces]
    elif format_name == "off":
        lines = [["OFF", len(vertices), len(faces), 0], *vertices, *([len(f), *f] for f in faces)]
    else:
        elements = create_vertex_element(vertices), create_face_element(faces)
        (directory / "a.ply").write_bytes(encode_ply(format_name, *elements))
        return directory / "a.ply"
    (directory / f"a.{format_name}").write_text("".join(map(join, lines)))
    return directory / f"a.{format_name}"


def read_surface(path):
    return read_mesh_file(path).surface


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("seed", range(4))
def test_concave_polygons_keep_their_area_and_winding(tmp_path, format_name, seed):
    rotation = Rotation.random(random_state=seed)
    faces = [np.roll(range(8), shift) for shift in range(8)]
    surface = read_surface(write_polygons(tmp_path, format_name, rotation.apply(U_SHAPE), faces))
    assert surface.area == pytest.approx(8 * 7)
    oriented_areas = surface.area_faces * (surface.face_normals @ rotation.apply([0, 0, 1]))
    assert oriented_areas.sum() == pytest.approx(8 * 7)


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("order", [1, -1])
def test_faces_may_have_mixed_sizes(tmp_path, format_name, order):
    faces = [[0, 1, 2, 7], [0, 1, 2], [0, 1], [1, 2, 4, 0], [0, 1, 2, 3, 7]][::order]
    surface = read_surface(write_polygons(tmp_path, format_name, U_SHAPE, faces))
    assert surface.area == pytest.approx(9 + 4.5 + 3 + 9)


@pytest.mark.parametrize("format_name", FORMATS)
def test_faces_with_nan_are_dropped_and_counted(tmp_path, format_name):
    vertices = np.vstack([SQUARE, [np.nan, 0, 0]])
    faces = [[0, 1, 2], [0, 1, 4], [0, 1, 2, 3, 4]]
    mesh = read_geometry(write_polygons(tmp_path, format_name, vertices, faces))
    assert mesh.dropped == 2 and mesh.warnings == ("dropped 2 faces with NaN or inf",)
    assert np.array_equal(mesh.triangles, [SQUARE[:3]])


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("index", [-1, 4])
def test_a_vertex_index_out_of_range_is_refused(tmp_path, format_name, index):
    with pytest.raises(UserError, match="a vertex that is not one of its 4"):
        read_surface(write_polygons(tmp_path, format_name, SQUARE, [[0, 1, index]]))


def test_negative_obj_indices_count_back_from_their_own_line(tmp_path):
    (tmp_path / "a.obj").write_text(
        "v 0 0 0\nv 4 0 0\nv 0 4 0 1\nvn 0 0 1\nf -3//1 -2//1 \\\n -1//1 # first\n"
        "o second\nv 0 0 9\nv 1 0 9\nv 0 1 9\nvt 0 0\nf -3/-1 5/1 -1/1/1\nl 1 2\n"
    )
    assert read_surface(tmp_path / "a.obj").area_faces.tolist() == [8, 0.5]


def test_ply_triangle_strips_are_faces(tmp_path):
    strips = "tristrips", ["list int int vertex_indices"], [[[0, 1, 3, 2, -1, 0, 1, 2]]]
    content = encode_ply("binary_little_endian", create_vertex_element(SQUARE), strips)
    (tmp_path / "a.ply").write_bytes(content)
    assert read_surface(tmp_path / "a.ply").area == 1.5


def test_an_stl_with_undeclared_faces_is_refused(tmp_path):
    content = trimesh.creation.box().export(file_type="stl")
    (tmp_path / "a.stl").write_bytes(content[:80] + b"\2" + content[81:])
    with pytest.raises(UserError, match="declares 2 faces, but it has 12"):
        read_surface(tmp_path / "a.stl")


@pytest.mark.parametrize(("mode", "indices"), [(6, None), (6, (1, 2, 3, 0)), (5, (0, 1, 3, 2))])
def test_glb_fans_and_strips_cover_the_square(tmp_path, mode, indices):
    builder = GlbBuilder(indices=indices)
    builder.primitive["mode"] = mode
    surface = read_surface(builder.write(tmp_path / "a.glb"))
    assert surface.area == 1 and surface.centroid == pytest.approx([0.5, 0.5, 0])


def test_glb_points_are_a_cloud(tmp_path):
    builder = GlbBuilder(indices=None)
    builder.primitive["mode"] = 0
    assert np.array_equal(read_geometry(builder.write(tmp_path / "a.glb")).points, SQUARE)


def test_glb_quantized_and_interleaved_positions(tmp_path):
    builder = GlbBuilder(np.int16(np.c_[SQUARE * 32767, np.ones(4)]), normalized=True, type="VEC3")
    builder.document["bufferViews"][0]["byteStride"] = 8
    builder.document["extensionsRequired"] = ["KHR_mesh_quantization"]
    assert read_surface(builder.write(tmp_path / "a.glb")).area == 1


def test_glb_sparse_accessors_and_default_morph_weights(tmp_path):
    builder = GlbBuilder()
    builder.document["accessors"][0]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": builder.add_view(b"\2"), "componentType": 5121},
        "values": {"bufferView": builder.add_view(np.float32([3, 2, 0]).tobytes())},
    }
    builder.primitive["targets"] = [{"POSITION": builder.add_accessor(np.float32([[0, 0, 8]] * 4))}]
    builder.document["meshes"][0]["weights"] = [0.5]
    assert read_surface(builder.write(tmp_path / "a.glb")).bounds.tolist() == [[0, 0, 4], [3, 2, 4]]


def create_instanced_glb():
    builder = GlbBuilder()
    attributes = {
        "TRANSLATION": builder.add_accessor(np.float32([[0, 0, z] for z in range(4)])),
        "SCALE": builder.add_accessor(np.float32([[1, 1, 1]] * 3 + [[2, 1, 1]])),
    }
    builder.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    builder.document["extensionsRequired"] = ["EXT_mesh_gpu_instancing"]
    return builder


def test_glb_instances_are_transformed_by_their_node_and_its_parent(tmp_path):
    builder = create_instanced_glb()
    builder.node |= {"rotation": [0, 0, 0.5**0.5, 0.5**0.5], "scale": [1, 1, 2]}
    matrix = trimesh.transformations.translation_matrix([10, 0, 0]).T.ravel().tolist()
    builder.document["nodes"].append({"children": [0], "matrix": matrix})
    builder.document["scenes"] = [{"nodes": [1]}]
    surface = read_surface(builder.write(tmp_path / "a.glb"))
    assert surface.area == pytest.approx(5)
    np.testing.assert_allclose(surface.bounds, [[9, 0, 0], [10, 2, 6]], atol=1e-12)


def test_glb_instances_count_towards_the_face_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FACES", 7)
    with pytest.raises(UserError, match="8 faces, and the limit is 7"):
        read_surface(create_instanced_glb().write(tmp_path / "a.glb"))


def test_a_skinned_glb_follows_its_joints_and_not_its_node(tmp_path):
    builder = GlbBuilder()
    builder.add_attribute("JOINTS_0", np.zeros((4, 4), np.uint8))
    builder.add_attribute("WEIGHTS_0", np.float32([[1, 0, 0, 0]] * 4))
    inverse = np.float32(trimesh.transformations.translation_matrix([0, 0, -1]).T.reshape(1, 16))
    builder.document["skins"] = [
        {"joints": [1], "inverseBindMatrices": builder.add_accessor(inverse)}
    ]
    builder.node |= {"skin": 0, "scale": [100, 100, 100]}
    builder.document["nodes"].append({"translation": [0, 0, 3]})
    builder.document["scenes"] = [{"nodes": [0, 1]}]
    assert read_surface(builder.write(tmp_path / "a.glb")).bounds.tolist() == [[0, 0, 2], [1, 1, 2]]


@pytest.mark.parametrize("extension", ["KHR_draco_mesh_compression", "EXT_meshopt_compression"])
@pytest.mark.parametrize("is_declared", [True, False])
def test_a_compressed_glb_is_refused_by_extension_name(tmp_path, extension, is_declared):
    builder = GlbBuilder()
    del builder.document["accessors"][0]["bufferView"]
    builder.primitive["extensions"] = {extension: {}}
    builder.document["extensionsRequired"] = [extension] * is_declared
    with pytest.raises(UserError, match=extension):
        read_surface(builder.write(tmp_path / "a.glb"))


def test_a_cycle_of_glb_nodes_is_refused(tmp_path):
    builder = GlbBuilder()
    builder.node["children"] = [0]
    with pytest.raises(UserError, match="several parents"):
        read_surface(builder.write(tmp_path / "a.glb"))
