"""NPY, PCD, PLY and LAS clouds."""

import struct

import laspy
import lzf
import numpy as np
import pytest

from tests.vapgn.io.writers import NORMALS, PLY_ENCODINGS, POINTS, create_vertex_element, encode_ply
from vapgn.compare import compare
from vapgn.errors import UserError
from vapgn.io.clouds import read_geometry


def read_bytes(path, content):
    path.write_bytes(content)
    return read_geometry(path)


def read_array(directory, array):
    np.save(directory / "a.npy", array)
    return read_geometry(directory / "a.npy")


def test_unit_vectors_in_an_array_are_normals_and_colors_are_not(tmp_path):
    colors = np.random.default_rng(0).random((5, 3))
    assert np.array_equal(read_array(tmp_path, np.c_[POINTS, NORMALS]).normals, NORMALS)
    assert np.array_equal(read_array(tmp_path, np.c_[POINTS, colors, NORMALS]).normals, NORMALS)
    assert read_array(tmp_path, np.c_[POINTS, colors]).normals is None


def test_consecutive_x_values_before_normals_are_not_an_index(tmp_path):
    array = np.c_[np.arange(5), POINTS[:, 1:], NORMALS]
    assert np.array_equal(read_array(tmp_path, array).points, array[:, :3])


def test_a_long_array_may_have_many_feature_columns(tmp_path):
    array = np.random.default_rng(0).random((400, 35))
    assert np.array_equal(read_array(tmp_path, array).points, array[:, :3])


def test_a_possible_batch_is_merged_with_a_warning(tmp_path, capsys):
    np.save(tmp_path / "a.npy", [POINTS, POINTS + 1])
    np.savez(tmp_path / "b.npz", points=[POINTS + 1, POINTS])
    assert compare(tmp_path / "a.npy", tmp_path / "b.npz")["points"] == [10, 10]
    assert capsys.readouterr().err.count("(2, 5, 3) is read as one cloud of 10 points") == 2
    assert read_array(tmp_path, POINTS[None]).warnings == ()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((12, 16)), "depth image"),
        (np.ones((64, 48), np.uint16), "depth image"),
        (np.ones((2, 48, 64)), "depth image"),
        (np.ones((6, 100)), "transposed"),
        (np.ones((2, 3, 5)), "transposed"),
        (np.ones((5, 3), complex), "dtype is complex128"),
    ],
)
def test_an_array_that_is_not_a_cloud_is_refused(tmp_path, array, message):
    with pytest.raises(UserError, match=message):
        read_array(tmp_path, array)


PCD_HEADER = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 5\nPOINTS 5\n"
PADDED_HEADER = (
    "FIELDS h _ x y z _\nSIZE 4 1 4 4 4 1\nTYPE F U F F F U\nCOUNT 2 0 1 1 1 4\nWIDTH 5\n"
)
PCD_ROWS = "DATA ascii\n" + "".join(f"{x} {y} {z}\n" for x, y, z in POINTS)


def encode_compressed_pcd():
    content = bytes(40) + np.float32(POINTS).T.tobytes()
    compressed = lzf.compress(content, 1000)
    sizes = struct.pack("<2I", len(compressed), len(content))
    return f"{PADDED_HEADER}DATA binary_compressed\n".encode() + sizes + compressed


PCD_FILES = {
    "upper-case fields": (PCD_HEADER.replace("x y z", "X Y Z") + PCD_ROWS).encode(),
    "tabs and CRLF": (PCD_HEADER + PCD_ROWS).replace(" ", "\t").replace("\n", "\r\n").encode(),
    "version .5": f"# .PCD v.5\nCOLUMNS x y z\nPOINTS 5\n{PCD_ROWS}".encode(),
    "padding": f"{PADDED_HEADER}DATA binary\n".encode()
    + np.float32(np.c_[np.ones((5, 2)), POINTS, np.ones(5)]).tobytes()
    + bytes(100),
    "compressed with padding": encode_compressed_pcd(),
}


@pytest.mark.parametrize("variant", PCD_FILES)
def test_each_pcd_variant_gives_the_same_points(tmp_path, variant):
    assert np.array_equal(read_bytes(tmp_path / "a.pcd", PCD_FILES[variant]).points, POINTS)


def test_a_text_pcd_keeps_its_digits(tmp_path):
    content = PCD_HEADER + "DATA ascii\n" + "500001.01 4100002.13 3\n" * 5
    cloud = read_bytes(tmp_path / "a.pcd", content.encode())
    assert cloud.points[0].tolist() == [500001.01, 4100002.13, 3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x y z", "a b c", "no x, y and z among their fields: a, b, c"),
        ("SIZE 4 4 4", "SIZE 4 4", "do not list the same fields"),
        ("SIZE 4 4 4", "SIZE 4 4 3", "field z has TYPE f, SIZE 3"),
        ("5.125 ", "", "point 2 does not have 3 values"),
        ("5.125", "five", "the text 'five' where a number is expected"),
        ("ascii", "zip", "DATA is 'zip'"),
    ],
)
def test_an_invalid_pcd_is_refused_with_the_cause(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read_bytes(tmp_path / "a.pcd", (PCD_HEADER + PCD_ROWS).replace(old, new).encode())


PLY_ELEMENTS = {
    "PCL camera": [create_vertex_element(POINTS), ("face", [], []), ("camera", ["float f"], [[1]])],
    "range grid": [
        create_vertex_element(POINTS),
        ("range_grid", ["list uchar int vertex_indices"], [[[]], [[0]], [[]], [[1]]]),
    ],
    "lists in the vertices": [
        ("camera", ["double f"], [[1]]),
        (
            "vertex",
            ["float x", "list uchar int views", "float y", "float z"],
            [(x, range(3 - i % 3), y, z) for i, (x, y, z) in enumerate(POINTS)],
        ),
    ],
}


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
@pytest.mark.parametrize("variant", PLY_ELEMENTS)
@pytest.mark.parametrize("trailer", [b"", b"\n"])
def test_each_ply_variant_gives_the_same_points(tmp_path, encoding, variant, trailer):
    content = encode_ply(encoding, *PLY_ELEMENTS[variant]) + trailer
    assert np.array_equal(read_bytes(tmp_path / "a.ply", content).points, POINTS)


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
def test_a_ply_with_undeclared_points_is_refused(tmp_path, encoding):
    content = encode_ply(encoding, create_vertex_element(POINTS)).replace(b"vertex 5", b"vertex 4")
    with pytest.raises(UserError, match="more data than its header declares"):
        read_bytes(tmp_path / "a.ply", content)


def write_las(path, point_format=0, withheld=(0, 0, 0, 0, 0)):
    las = laspy.create(point_format=point_format)
    las.header.scales = [0.125] * 3
    las.x, las.y, las.z = POINTS.T
    las.withheld = np.array(withheld)
    las.write(path)
    return bytearray(path.read_bytes())


@pytest.mark.parametrize("point_format", [0, 6])
@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_withheld_points_are_dropped_and_counted(tmp_path, name, point_format):
    write_las(tmp_path / name, point_format, withheld=(1, 0, 0, 0, 1))
    cloud = read_geometry(tmp_path / name)
    assert np.array_equal(cloud.points, POINTS[1:4])
    assert cloud.dropped == 2 and cloud.warnings == ("dropped 2 withheld points",)


LASZIP_RECORD_OFFSET = 227 + 54
LARGE_COUNT = struct.pack("<I", 10**9)


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (100, LARGE_COUNT, "1,000,000,000 variable-length records"),
        (LASZIP_RECORD_OFFSET, b"\1", "compressor is type 1"),
        (LASZIP_RECORD_OFFSET + 36, b"\7", "does not match its point format"),
        (None, LARGE_COUNT, "1,000,000,000 compressed chunks"),
    ],
)
def test_an_invalid_laz_is_refused_without_a_panic(tmp_path, capfd, offset, value, message):
    content = write_las(tmp_path / "a.laz")
    if offset is None:
        offset = struct.unpack_from("<Q", content, LASZIP_RECORD_OFFSET + 40)[0] + 4
    content[offset : offset + len(value)] = value
    with pytest.raises(UserError, match=f"a.laz.*{message}"):
        read_bytes(tmp_path / "a.laz", content)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("name", "offset"), [("a.las", 243), ("a.laz", 375 + 54 + 12)])
def test_a_large_extended_record_count_or_chunk_size_is_harmless(tmp_path, name, offset):
    content = write_las(tmp_path / name, point_format=6)
    content[offset : offset + 4] = struct.pack("<I", 4 * 10**9)
    assert np.array_equal(read_bytes(tmp_path / name, content).points, POINTS)
