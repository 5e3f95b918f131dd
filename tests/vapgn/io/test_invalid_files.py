"""Exporters' variations, truncated files, false headers, and the size limits."""

import io
import re
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pypcd4
import pytest
import trimesh
from PIL import Image

from tests.vapgn.test_compare import POINTS, create_pcd_writer, write_las
from vapgn.errors import UserError
from vapgn.io import limits
from vapgn.io.binvox import read_binvox
from vapgn.io.clouds import read_geometry
from vapgn.io.mesh_files import load_mesh
from vapgn.io.photos import read_photo

BOX = trimesh.creation.box([1, 2, 4])
HUGE_COUNT = 2_000_000_000


def export_box(file_type, **options):
    content = BOX.export(file_type=file_type, **options)
    return re.sub(r"#.*\n", "", content).lstrip().encode() if isinstance(content, str) else content


TEXTS = {
    "a.obj": export_box("obj"),
    "a.off": export_box("off"),
    "a.ply": export_box("ply", encoding="ascii"),
    "a.stl": export_box("stl_ascii"),
}
BINARIES = {"b.ply": export_box("ply"), "b.stl": export_box("stl"), "b.glb": export_box("glb")}
TEXT_VARIANTS = {
    "byte-order mark": lambda text: b"\xef\xbb\xbf" + text,
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "blank lines": lambda text: text.replace(b"\n", b"\n\n"),
    "tabs and indents": lambda text: text.replace(b" ", b"\t").replace(b"\n", b"\n  "),
    "no last newline": bytes.rstrip,
}


def assert_is_the_box(path, content):
    path.write_bytes(content)
    np.testing.assert_allclose(load_mesh(path).surface.triangles, BOX.triangles / 4)


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
@pytest.mark.parametrize("name", TEXTS)
def test_text_variants_give_the_same_mesh(tmp_path, name, variant):
    assert_is_the_box(tmp_path / f"my é {name.upper()}", TEXT_VARIANTS[variant](TEXTS[name]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obj", b"# cr\xe9\xe9 par\nmtllib lost.mtl\nusemtl bois\n" + TEXTS["a.obj"]),
        ("a.off", b"# a box\n" + TEXTS["a.off"].replace(b"OFF\n", b"OFF")),
        ("a.ply", BINARIES["b.ply"].replace(b"comment ", b"comment cr\xe9\xe9 ")),
        ("a.stl", b"solid box".ljust(80) + BINARIES["b.stl"][80:] + bytes(2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_exporter_variants_give_the_same_mesh(tmp_path, name, content):
    assert_is_the_box(tmp_path / name, content)


def test_an_obj_loads_materials_from_its_directory(tmp_path):
    (tmp_path / "a.mtl").write_bytes(b"# cr\xe9\xe9\nnewmtl red\nKd 1 0 0\n")
    (tmp_path / "a.obj").write_bytes(b"mtllib a.mtl\nusemtl red\n" + TEXTS["a.obj"])
    assert (load_mesh(tmp_path / "a.obj").colors == [255, 0, 0]).all()


def test_a_text_ply_keeps_its_precision(tmp_path):
    head = "ply\nformat ascii 1.0\nelement vertex 1\n"
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    (tmp_path / "a.ply").write_text(f"{head}{properties}end_header\n500000.01 5400000.01 3\n")
    assert read_geometry(tmp_path / "a.ply").points.tolist() == [[500000.01, 5400000.01, 3]]


@pytest.mark.parametrize("name", ["a.off", "a.ply", "a.stl", *BINARIES])
def test_a_truncated_mesh_is_rejected(tmp_path, name):
    (tmp_path / name).write_bytes((TEXTS | BINARIES)[name][:-40])
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        load_mesh(tmp_path / name)


@pytest.mark.parametrize("name", [*TEXTS, *BINARIES])
def test_too_many_faces_are_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_FACES", 11)
    (tmp_path / name).write_bytes((TEXTS | BINARIES)[name])
    with pytest.raises(UserError, match="12 faces, and the limit is 11"):
        load_mesh(tmp_path / name)


def test_too_large_a_grid_is_refused(tmp_path):
    (tmp_path / "a.binvox").write_bytes(b"#binvox 1\ndim 2048 2048 2048\ndata\n\0\xff")
    with pytest.raises(UserError, match="the limit is 1024"):
        read_binvox(tmp_path / "a.binvox")


def test_a_phones_200_megapixels_are_read(tmp_path):
    photo = Image.new("L", (16320, 12240), 255)
    photo.paste(0, (0, 0, 4080, 6120))
    photo.save(tmp_path / "a.jpg")
    pixels = read_photo(tmp_path / "a.jpg")
    assert pixels.shape == (768, 1024, 3) and (pixels < 128).mean() == pytest.approx(1 / 8, 0.01)


def encode_png_declaring(side):
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "png")
    content = file.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def write_false_headers(directory):
    np.save(array := io.BytesIO(), POINTS)
    files = {
        "a.npy": array.getvalue().replace(b"(4, 3), }" + b" " * 9, b"(%d, 3), }" % HUGE_COUNT),
        "a.off": TEXTS["a.off"].replace(b"8 12", b"8 %d" % HUGE_COUNT),
        "a.ply": TEXTS["a.ply"].replace(b"vertex 8", b"vertex %d" % HUGE_COUNT),
        "b.ply": BINARIES["b.ply"].replace(b"face 12", b"face %d" % HUGE_COUNT),
        "b.stl": bytes(80) + struct.pack("<I", HUGE_COUNT) + BINARIES["b.stl"][84:],
        "a.png": encode_png_declaring(16_000),
        "limit-1.png": encode_png_declaring(17_000),
        "limit-2.png": encode_png_declaring(100_000),
    }
    for encoding in pypcd4.Encoding:
        create_pcd_writer(encoding)(path := directory / f"{encoding.value}.pcd", POINTS)
        files[path.name] = re.sub(rb"(POINTS|WIDTH) 4", rb"\1 %d" % HUGE_COUNT, path.read_bytes())
    for name in "a.las", "a.laz":
        write_las(directory / name, POINTS)
        content = (directory / name).read_bytes()
        files[name] = content[:107] + struct.pack("<I", HUGE_COUNT) + content[111:]
    for name, content in files.items():
        (directory / name).write_bytes(content)
    with zipfile.ZipFile(directory / "a.npz", "w") as archive:
        archive.writestr("points.npy", files["a.npy"])
    with (directory / "limit.obj").open("wb") as sparse:
        sparse.truncate(limits.MAX_MESH_BYTES + 1)


MEMORY_LIMITED_SCRIPT = """
import pathlib, resource, sys
import laspy, lazrs, lzf
from vapgn.io.photos import read_photo
from vapgn.errors import UserError
from vapgn.io.clouds import read_geometry

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**27,) * 2)
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        read_photo(path) if path.suffix == ".png" else read_geometry(path)
    except UserError as error:
        print(path.name, str(error).removeprefix(str(path)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS")
def test_false_headers_and_files_past_a_limit_are_refused_within_128_mb(tmp_path):
    write_false_headers(tmp_path)
    output = subprocess.check_output(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, tmp_path], text=True
    )
    messages = dict(line.split(" ", 1) for line in output.splitlines())
    for path in tmp_path.iterdir():
        assert ("limit" if "limit" in path.name else "header declares") in messages[path.name]
