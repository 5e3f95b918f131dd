"""Colours and textures, from the file to the rendered pixels."""

import numpy as np
import pytest
from PIL import Image

from tests.vapgn.io.writers import (
    GlbBuilder,
    create_face_element,
    create_vertex_element,
    encode_ply,
    encode_png,
)
from vapgn.config import PrepareConfig
from vapgn.data.prepare import prepare
from vapgn.geometry.camera import compute_camera_axes
from vapgn.geometry.mesh import create_mesh
from vapgn.geometry.render import render_mesh
from vapgn.io.mesh_files import load_mesh

RED, GREEN, BLUE, YELLOW = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)
QUADRANTS = np.uint8([[RED, GREEN], [BLUE, YELLOW]])
IMAGE = Image.fromarray(QUADRANTS)
# A square that faces +X, counter-clockwise from its bottom left corner as seen from there.
VERTICES = np.float32([[0, 0, 1], [0, 0, 0], [0, 1, 0], [0, 1, 1]])
UV = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
GLTF_UV = np.float32(UV * (1, -1) + (0, 1))
OBJ_TEXT = "".join(f"v {x} {y} {z}\nvt {u} {v}\n" for x, y, z, u, v in np.c_[VERTICES, UV])
OBJ_TEXT += "f 1/1 2/2 3/3 4/4\n"
FRONT = compute_camera_axes(0, 0)


def render_quadrants(mesh):
    """(2, 2, 3): the pixel at the centre of each quadrant of the square."""
    return np.asarray(render_mesh(mesh, FRONT, 32))[8::16, 8::16, :3]


def assert_quadrants(mesh, colors):
    """Compares each quadrant with an untextured square of the expected colour."""
    expected = [
        render_quadrants(create_mesh(mesh.triangles, color))[0, 0]
        for color in np.broadcast_to(colors, (2, 2, 3)).reshape(-1, 3)
    ]
    np.testing.assert_allclose(render_quadrants(mesh).reshape(-1, 3).astype(int), expected, atol=1)


def write_obj(directory, map_arguments, image_path="image.png", image=IMAGE):
    (directory / "models").mkdir(parents=True)
    path = directory / "models" / "a.obj"
    path.write_text(f"mtllib my library.mtl\nusemtl wood #1\n{OBJ_TEXT}")
    path.with_name("my library.mtl").write_text(f"newmtl wood #1\nKd 0 0 1\nmap_Kd {map_arguments}")
    (path.parent / image_path).parent.mkdir(exist_ok=True)
    image.save(path.parent / image_path)
    return path


def create_textured_glb(uv=GLTF_UV, texture_info=(), sampler=(), **material):
    builder = GlbBuilder(VERTICES)
    builder.add_attribute("TEXCOORD_0", uv)
    builder.primitive["material"] = 0
    material["baseColorTexture"] = {"index": 0, **dict(texture_info)}
    builder.document |= {
        "materials": [{"pbrMetallicRoughness": material}],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [dict(sampler)],
        "images": [{"bufferView": builder.add_view(encode_png(IMAGE)), "mimeType": "image/png"}],
    }
    return builder


@pytest.mark.parametrize(
    ("reference", "image_path"),
    [
        ("image.png", "image.png"),
        ("../images/x.png", "../images/x.png"),
        (r"..\Images\Oak Wood.PNG", "../images/oak wood.png"),
        (r"C:\Users\artist\textures\x.png", "textures/x.png"),
        ('-bm 0.5 -s 1 1 1 -clamp on "1 x.png"', "1 x.png"),
    ],
)
def test_an_obj_texture_is_found_and_sampled_per_pixel(tmp_path, reference, image_path):
    mesh = load_mesh(write_obj(tmp_path, reference, image_path), root=tmp_path)
    assert_quadrants(mesh, QUADRANTS)
    assert mesh.warnings == ()


def test_obj_texture_options_transform_the_coordinates(tmp_path):
    mesh = load_mesh(write_obj(tmp_path, "-o 0.5 -s 1 -1 image.png"))
    assert_quadrants(mesh, QUADRANTS[::-1, ::-1])


def test_a_16_bit_texture_is_scaled(tmp_path):
    image = Image.fromarray(np.full((2, 2), 100 * 257, np.uint16))
    assert_quadrants(load_mesh(write_obj(tmp_path, "image.png", image=image)), 100)


@pytest.mark.parametrize(
    ("reference", "reason"),
    [("absent.png", "there is no"), ("../../outside.png", "there is no"), ("a.obj", "format")],
)
def test_an_unusable_texture_is_named_and_leaves_the_diffuse_color(tmp_path, reference, reason):
    root = tmp_path / "source"
    mesh = load_mesh(write_obj(root, reference, "../../outside.png"), root=root)
    [warning] = mesh.warnings
    assert reference in warning and reason in warning
    assert_quadrants(mesh, BLUE)


def test_a_missing_material_library_is_named(tmp_path):
    (tmp_path / "a.obj").write_text(f"mtllib absent.mtl\nusemtl a\n{OBJ_TEXT}")
    [warning] = load_mesh(tmp_path / "a.obj").warnings
    assert "absent.mtl" in warning


def test_each_obj_face_has_its_own_material(tmp_path):
    path = write_obj(tmp_path, "image.png\nnewmtl red\nKd 1 0 0\n")
    path.write_text(path.read_text() + "f 1 2 3\nusemtl red\nf 1/1 2/2 3/3\n")
    mesh = load_mesh(path)
    assert mesh.texture_indices.tolist() == [0, 0, -1, -1]
    assert np.array_equal(mesh.colors[2:, 0], [BLUE, RED])


@pytest.mark.parametrize("has_corner_uv", [True, False])
def test_a_ply_texture_is_sampled(tmp_path, has_corner_uv):
    IMAGE.save(tmp_path / "image.png")
    vertex, face = create_vertex_element(VERTICES), create_face_element([range(4)])
    if has_corner_uv:
        face = "face", [*face[1], "list uchar float texcoord"], [[range(4), UV.ravel()]]
    else:
        vertex = "vertex", [*vertex[1], "float s", "float t"], np.c_[VERTICES, UV]
    content = encode_ply("binary_little_endian", vertex, face, comment="TextureFile image.png")
    (tmp_path / "a.ply").write_bytes(content)
    assert_quadrants(load_mesh(tmp_path / "a.ply"), QUADRANTS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obj", "v 0 0 0 1 0 0\nv 1 0 0 1 0 0\nv 0 1 0 1 0 0\nf 1 2 3\n"),
        ("a.off", "OFF 3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2 255 0 0\n"),
        ("a.off", "COFF 3 1 0\n0 0 0 1 0 0 1\n1 0 0 1 0 0 1\n0 1 0 1 0 0 1\n3 0 1 2\n"),
    ],
)
def test_vertex_and_face_colors_are_read(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert (load_mesh(tmp_path / name).colors == RED).all()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.uint16])
def test_a_glb_multiplies_its_texture_factor_and_vertex_colors(tmp_path, dtype):
    builder = create_textured_glb(baseColorFactor=[0.5, 1, 0, 1])
    maximum = 1 if dtype is np.float32 else np.iinfo(dtype).max
    builder.add_attribute("COLOR_0", dtype([[maximum, 0.2 * maximum, maximum]] * 4))
    assert_quadrants(load_mesh(builder.write(tmp_path / "a.glb")), QUADRANTS * (0.5, 0.2, 0))


def test_vertex_colors_are_interpolated(tmp_path):
    builder = GlbBuilder(VERTICES)
    builder.add_attribute("COLOR_0", np.float32(np.c_[UV, np.zeros(4)]))
    low, high = 255 * 8.5 / 32, 255 * 24.5 / 32  # at the centres of the pixels that are checked
    expected = [[(red, 255 - green, 0) for red in (low, high)] for green in (low, high)]
    assert_quadrants(load_mesh(builder.write(tmp_path / "a.glb")), expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"uv": GLTF_UV - 1}, QUADRANTS),
        ({"uv": GLTF_UV + 1, "sampler": {"wrapS": 33648}}, QUADRANTS[:, ::-1]),
        ({"uv": GLTF_UV + 1, "sampler": {"wrapS": 33071, "wrapT": 33071}}, YELLOW),
        ({"texture_info": {"texCoord": 1}}, QUADRANTS[::-1, ::-1]),
        (
            {"texture_info": {"extensions": {"KHR_texture_transform": {"rotation": np.pi / 2}}}},
            np.rot90(QUADRANTS, -1),
        ),
    ],
)
def test_glb_samplers_and_texture_coordinates(tmp_path, options, expected):
    builder = create_textured_glb(**options)
    builder.add_attribute("TEXCOORD_1", 1 - GLTF_UV)
    assert_quadrants(load_mesh(builder.write(tmp_path / "a.glb")), expected)


def test_a_glb_may_refer_to_an_image_file(tmp_path):
    builder = create_textured_glb()
    builder.document["images"] = [{"uri": "my%20image.png"}]
    [warning] = load_mesh(builder.write(tmp_path / "a.glb")).warnings
    assert "my image.png" in warning
    IMAGE.save(tmp_path / "my image.png")
    assert_quadrants(load_mesh(tmp_path / "a.glb"), QUADRANTS)


def test_texture_coordinates_are_perspective_correct(tmp_path):
    """The oracle is four separate squares of one colour each, which need no interpolation."""
    mesh = load_mesh(create_textured_glb().write(tmp_path / "a.glb"))
    offsets = [(0, y, z) for y in (0.25, -0.25) for z in (0.25, -0.25)]
    triangles = np.concatenate([mesh.triangles / 2 + offset for offset in offsets])
    oracle = create_mesh(triangles, QUADRANTS.reshape(4, 1, 3).repeat(2, 0))
    actual, expected = (
        np.asarray(render_mesh(m, compute_camera_axes(60, 28), 128)) for m in (mesh, oracle)
    )
    assert np.abs(actual.astype(int) - expected).max() <= 1


def test_a_fine_texture_is_averaged_and_does_not_alias(tmp_path):
    checkerboard = Image.fromarray(np.uint8(np.indices((512, 512)).sum(0) % 2 * 200))
    assert_quadrants(load_mesh(write_obj(tmp_path, "image.png", image=checkerboard)), 100)


@pytest.mark.parametrize("workers", [1, 2])
def test_prepare_finds_textures_within_its_source_and_names_missing_ones(tmp_path, capsys, workers):
    for name, reference in ("found", "../images/x.png"), ("missing", "../images/absent.png"):
        directory = tmp_path / "source" / "03001627" / name
        path = write_obj(directory, reference, "../images/x.png", Image.new("RGB", (2, 2), RED))
        path.rename(path.with_name("model_normalized.obj"))
    config = PrepareConfig(views=4, image_size=32, points=100)
    store = prepare(tmp_path / "source", tmp_path / "data", config, workers)
    found, missing = store.images.mean((1, 2, 3))
    assert found[0] > found[2] + 10 and missing[2] > missing[0] + 10
    [warning] = [line for line in capsys.readouterr().err.splitlines() if "not rendered" in line]
    assert "03001627/missing" in warning and "../images/absent.png" in warning
