"""`vapgn compare`, and the files that it reads."""

import json

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh
from PIL import Image

from vapgn.__main__ import main
from vapgn.compare import compare
from vapgn.config import CompareConfig
from vapgn.errors import UserError
from vapgn.io.clouds import read_geometry
from vapgn.io.mesh_formats.ply import write_ply

POINTS = np.array([[1.5, -2.25, 3], [4, 5.125, -6], [7.75, 8, 0.5], [0, 0.25, 9]])
MAP_ORIGIN = np.array([500_000.0, 5_400_000, 300])


def read_points(path):
    return read_geometry(path)


def format_points(template, head="", end="\n"):
    return head + end.join(template.format(*row) for row in POINTS) + end


@pytest.mark.parametrize(
    "content",
    [
        format_points("{} {} {}"),
        format_points("  {}\t{}   {} 255 0 0", "4\n"),
        format_points("{},{},{},0.5", "\ufeffX,Y,Z,intensity\r\n", "\r\n\r\n"),
        format_points(
            'a b,"{2}","{0}","{1}"', 'Survey of 2026, 3 days\n\n"name","z (m)","x (m)","y (m)"\n'
        ),
        format_points("{};{};{}", "x;y;z\n").replace(".", ","),
        format_points("{} {} {} 1", "# from a scanner\n//X Y Z Scalar\n") + "# the end\n",
        format_points("7\t{}\t{}\t{}", "id\tEasting\tNorthing\tElevation\n"),
        format_points("{:e}, {:e}, {:e},"),
    ],
)
def test_text_variants_give_the_same_points(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert np.array_equal(read_points(tmp_path / "a.csv").points, POINTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,a,b,c\n1,2,3,4\n", "which columns are x, y and z"),
        ("a.csv", "1,234;2,000;3,500\n", "comma in 1,234 is ambiguous"),
        ("a.xyz", "1 2 3\n4 five 6\n", "five"),
        ("a.xyz", "1 2 O\n4 5 6\n", "line 1 has a coordinate that is not a number"),
        ("a.csv", "x,y,z\n1,(2),3\n4,5,6\n", r"\(2\)"),
        ("a.csv", "1-,2-,3\n4,5,6\n", "line 1 has a coordinate that is not a number"),
        ("a.xyz", "1 2\n3 4\n", "three coordinates"),
        ("a.xyz", "nan nan nan\n", "no finite points"),
        ("a.ply", "junk", "cannot be read"),
        ("a.e57", "", "no known suffix"),
    ],
)
def test_an_invalid_or_ambiguous_file_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_points(tmp_path / name)


def test_an_incomplete_first_row_counts_as_dropped_and_a_unit_row_does_not(tmp_path):
    (tmp_path / "a.csv").write_text(format_points("{},{},{}", "x,y,z\nm,m,m\n,2,3\n"))
    cloud = read_points(tmp_path / "a.csv")
    assert np.array_equal(cloud.points, POINTS) and cloud.dropped == 1


def write_las(path, points):
    las = laspy.create(point_format=0)
    las.header.offsets, las.header.scales = points.min(0), [0.001] * 3
    las.x, las.y, las.z = points.T
    las.write(path)


def create_pcd_writer(encoding):
    def write(path, points):
        pypcd4.PointCloud.from_points(points, tuple("xyz"), [np.float64] * 3).save(path, encoding)

    return write


WRITERS = {
    "a.ply": lambda path, points: write_ply(path, points, intensity=points[:, 0]),
    "a.las": write_las,
    "a.LAZ": write_las,
    "a.npy": lambda path, points: np.save(path, np.c_[points, points].reshape(2, 2, 6)),
    "a.npz": lambda path, points: np.savez(path, points=points, scale=1),
    "a.xyz": np.savetxt,
    **{f"{encoding.value}.pcd": create_pcd_writer(encoding) for encoding in pypcd4.Encoding},
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_keeps_map_coordinates(tmp_path, name):
    WRITERS[name](tmp_path / name, POINTS + MAP_ORIGIN)
    np.testing.assert_allclose(read_points(tmp_path / name).points - MAP_ORIGIN, POINTS, atol=1e-6)


@pytest.mark.parametrize("name", ["a.ply", "a.las", "a.npy", "binary.pcd"])
def test_a_truncated_file_is_rejected(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, POINTS)
    path.write_bytes(path.read_bytes()[: -20 if name == "a.las" else -24])
    with pytest.raises(UserError, match="cannot be read"):
        read_points(path)


def test_the_command_drops_nan_rows_and_draws_the_errors(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shifted = POINTS + MAP_ORIGIN + [0.003, 0.004, 0]
    write_ply(tmp_path / "$a_$.ply", np.vstack([shifted, np.full((2, 3), np.nan)]))
    np.save("b.npy", POINTS + MAP_ORIGIN)
    outputs = ["--ply", "out/errors.ply", "--picture", "errors.png"]
    main(["compare", "$a_$.ply", "b.npy", "--json", "--thresholds", "0.001", "0.01", *outputs])
    out, err = capsys.readouterr()
    results = json.loads(out)
    assert results["chamfer_l1"] == pytest.approx(0.005, abs=1e-8) and results["f_score"] == [0, 1]
    assert results["dropped"] == [2, 0] and "dropped 2 rows" in err
    assert np.array_equal(read_points(tmp_path / "out/errors.ply").points, shifted)
    assert Image.open("errors.png").width > 1000
    main(["compare", "b.npy", "b.npy"])
    assert "hausdorff" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="one of the inputs"):
        main(["compare", "$a_$.ply", "b.npy", "--ply", "$a_$.ply"])


def test_meshes_are_sampled_by_seed_in_their_own_units(tmp_path):
    paths = tmp_path / "a.stl", tmp_path / "b.glb"
    for path, radius in zip(paths, (10, 11), strict=True):
        trimesh.creation.icosphere(4, radius).export(path)
    first, again, other = (compare(*paths, CompareConfig(seed=seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert first["chamfer_l1"] == pytest.approx(1, abs=0.01) and first["normal_consistency"] > 0.99
