"""Delimited text as common tools write it: the right columns, or a refusal with the cause."""

import numpy as np
import pandas as pd
import pytest

from tests.vapgn.io.writers import NORMALS, POINTS
from vapgn.errors import UserError
from vapgn.io.clouds import read_geometry


def format_rows(template, header="", points=POINTS):
    """In `template`, {0} to {2} are the point, {3} to {5} its normal and {n} the row number."""
    rows = np.c_[points, np.resize(NORMALS, points.shape)]
    return header + "".join(template.format(*row, n=n) + "\n" for n, row in enumerate(rows, 1))


@pytest.fixture
def read_text(tmp_path):
    def read(content):
        (tmp_path / "a.txt").write_bytes(content.encode())
        return read_geometry(tmp_path / "a.txt")

    return read


LAYOUTS = {
    "R write.table": format_rows('"{n}" {} {} {}', '"x" "y" "z"\n'),
    "R, unquoted": format_rows("{n}\t{}\t{}\t{}", "x\ty\tz\n"),
    "R, text row names": format_rows('"row {n}" {} {} {} "a"', '"x" "y" "z" "label"\n'),
    "R, unnamed columns": format_rows('"{n}0" {} {} {}', '"V1" "V2" "V3"\n'),
    "R write.csv": format_rows('"{n}",{},{},{}', '"","V1","V2","V3"\n'),
    "pandas": pd.DataFrame(POINTS).to_csv(),
    "pandas, no index": pd.DataFrame(POINTS).to_csv(index=False),
    "pandas, spaces": pd.DataFrame(POINTS).to_csv(index=False, sep=" "),
    "pandas, named": pd.DataFrame(POINTS, columns=list("xyz")).to_csv(),
    "ParaView": format_rows("9,{},{},{}", '"Scalars","Points:0","Points:1","Points:2"\n'),
    "prefixed names": format_rows("9,{2},{1},{0}", "t,pos_z,pos_y,pos_x\n"),
    "units": format_rows("{n} {} {} {}", "id X [m] Y [m] Z [m]\n"),
    "hash before a name": format_rows("#{n},{},{},{}", "name,x,y,z\n") + "# 6,1,2,3\n#end\n",
    "percent before a name": format_rows("%{n},{},{},{}", "name,x,y,z\n"),
    "hash within a name": format_rows("pole # {n},{},{},{}", "name,x,y,z\n"),
    "hash as a column name": format_rows("{n},{},{},{}", "#,x,y,z\n"),
    "hexadecimal colour": format_rows("{n} #ff0000 {} {} {}", "id color x y z\n"),
    "trailing comments": format_rows("{},{},{} # point, {n}") + "#1,2,3\n% 1,2,3\n",
    "names like a total": format_rows("total station {n},{},{},{},summit", "name,x,y,z,code\n"),
    "quoted separator": format_rows('"wall, north",{},{},{}', "name,x,y,z\n"),
    "quoted decimal commas": format_rows('"{}","{}","{}"', "x,y,z\n").replace(".", ","),
    "description with spaces": format_rows("{n} {} {} {} old oak tree", "id x y z description\n"),
    "header in a comment": format_rows("9,{},{},{}", "# columns: time x y z\n"),
    "numbers in the title": format_rows("{} {} {}", "Survey 2026 10 12\n"),
    "unnamed trailing columns": format_rows("{} {} {} 7", "x y z\n"),
    "carriage returns": format_rows("{} {} {}").replace("\n", "\r"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_points(read_text, layout):
    cloud = read_text(LAYOUTS[layout])
    assert np.array_equal(cloud.points, POINTS) and cloud.dropped == 0 and cloud.normals is None


@pytest.mark.parametrize(
    "content",
    [
        format_rows("{} {} {} {} {} {}"),
        format_rows("{} {} {} 255 0 0 {} {} {}"),
        format_rows("{3},{4},{5},{0},{1},{2}", "Normals:0,Normals:1,Normals:2,x,y,z\n"),
        format_rows("{} {} {} 1 {} {} {}", "//X Y Z Scalar Nx Ny Nz\n"),
    ],
)
def test_normals_are_read(read_text, content):
    cloud = read_text(content)
    assert np.array_equal(cloud.points, POINTS) and np.array_equal(cloud.normals, NORMALS)


@pytest.mark.parametrize(
    "row", ["#N/A,2,3", "1,2,#DIV/0!", "1,2,-1.#IND00", "-nan(ind),2,3", "NA,2,3"]
)
@pytest.mark.parametrize("header", ["", "x,y,z\n"])
def test_every_spelling_of_nan_is_counted(read_text, header, row):
    cloud = read_text(format_rows("{},{},{}", f"{header}{row}\n") + row)
    assert np.array_equal(cloud.points, POINTS) and cloud.dropped == 2


SUMMARY_ROWS = {
    "name first": format_rows("P{n},{},{},{}", "name,x,y,z\n") + "Total,9,9,9\n",
    "name last": format_rows("{};{};{};P{n}", "x;y;z;name\n") + "9;9;9;SUM:\n",
    "numeric ids": format_rows("{n}\t{}\t{}\t{}", "id\tx\ty\tz\n") + "Grand Total\t9\t9\t9\n",
    "first row": format_rows("P{n} {} {} {}", "name x y z\nSubtotal 9 9 9\n"),
    "text values": format_rows("P{n},{},{},{}", "name,x,y,z\n") + "Total,-,-,9\n",
    "pandas": pd.DataFrame(POINTS).to_csv() + "average,9.5,9.5,9.5\n",
}


@pytest.mark.parametrize("case", SUMMARY_ROWS)
def test_a_summary_row_is_dropped_and_counted(read_text, case):
    cloud = read_text(SUMMARY_ROWS[case])
    assert np.array_equal(cloud.points, POINTS) and cloud.dropped == 1
    assert cloud.warnings == ("dropped 1 rows labelled as a total, sum or average",)


def test_integer_points_may_begin_with_0_1_2(read_text):
    assert read_text("0 1 2\n3 4 5\n").points.tolist() == [[0, 1, 2], [3, 4, 5]]


LONG_FILE = format_rows("{},{},{}", points=np.tile(POINTS, (300, 1)))
REFUSALS = {
    "two dimensions": (format_rows("{n},{},{}", "id,x,y\n"), "line 1 does not say which columns"),
    "two dimensions in a comment": (format_rows("{n} {} {}", "# id x y\n"), "line 1 does not say"),
    "trailing separators": (format_rows("{},{},{},", "t,u,v\n"), "line 1 does not say"),
    "no z": (format_rows("{},{},{}", "x,y,intensity\n"), "line 1 does not say which columns"),
    "degrees": (format_rows("{},{},{}", "lon,lat,h\n"), "line 1 does not say which columns"),
    "repeated names": (
        format_rows("{},{},{},{},{},{}", "x,y,z,x,y,z\n"),
        "several columns named x",
    ),
    "unnamed index": (format_rows("{n} {} {} {}"), "first column counts the rows"),
    "unnamed label": (format_rows("P{n} {} {} {}"), "line 1 does not begin with three"),
    "possible row numbers": (format_rows("{n}0 {} {} {}", "x y z\n"), "may be a row number"),
    "names with spaces": (format_rows("{n} {} {} {} 7", "point id x y z i\n"), "names 6 columns"),
    "unquoted decimal commas": ("x,y,z\n1,5,2,5,3,5\n", "line 2 has 6 values"),
    "late decimal comma": (LONG_FILE + "1,5,2,3\n", "line 1501"),
    "late text": (LONG_FILE + "1,two,3\n", "line 1501 .* not a number: two"),
    "mixed decimal marks": ("1,5;2,5;3,5\n1.200;2,5;3,5\n", "line 2 .* not a number: 1.200"),
    "grouped digits": ('x,y,z\n"500,001.25",2,3\n', "plain numbers.*500,001.25"),
    "positional header": ("0,1,2\n3,4,5\n", "line 1, 0,1,2, may be a point or the names"),
    "transposed": ("\n".join(" ".join(map(str, axis)) for axis in POINTS.T), "transposed"),
    "transposed with intensity": (("0.5 " * 50 + "\n") * 4, r"shape \(4, 50\)"),
    "depth image": (("0.5," * 15 + "0.5\n") * 12, "depth image"),
    "ASCII grid": ("NCOLS 3\nNROWS 2\nCELLSIZE 1\n1 2 3\n4 5 6\n", "raster"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_unknown_columns_are_refused_with_the_cause(read_text, case):
    content, message = REFUSALS[case]
    with pytest.raises(UserError, match=f"a.txt.*{message}"):
        read_text(content)
