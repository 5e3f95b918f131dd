"""CSV output, as a spreadsheet reads it."""

import csv

from vapgn.io.spreadsheet import write_csv


def test_text_cannot_become_a_formula_a_number_or_a_date(tmp_path):
    escaped = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "02691156", "1/2", "'a"]
    unchanged = ["chaise é", 'a",=1', "a\n=1"]
    write_csv(tmp_path / "a.csv", [{"name": name, "score": -0.5} for name in escaped + unchanged])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["name", "score"]
    assert rows == [[name, -0.5] for name in [f"'{name}" for name in escaped] + unchanged]


def test_absent_values_are_empty_and_undecodable_names_are_escaped(tmp_path):
    write_csv(tmp_path / "a.csv", [{"name": "a\udcff"}, {"name": "b", "x": None, "y": 1}])
    lines = (tmp_path / "a.csv").read_text("utf-8-sig").splitlines()
    assert lines == ['"name","x","y"', '"a\\udcff","",""', '"b","",1']
