"""The binvox reader, against a writer that follows the format's description, and corrupt files."""

from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from vapgn.errors import UserError
from vapgn.io.binvox import read_binvox


def encode_binvox(grid, max_run_length=255, newline="\n"):
    nx, ny, nz = grid.shape
    lines = [
        "#binvox 1",
        f"dim {nx} {nz} {ny}",
        "translate -0.3 -0.2 -0.1",
        "scale 0.7",
        "data",
        "",
    ]
    cells = (grid[x, y, z] for x in range(nx) for z in range(nz) for y in range(ny))
    content = bytearray(newline.join(lines).encode())
    for value, run in groupby(cells):
        full, rest = divmod(len(list(run)), max_run_length)
        content += bytes([int(value), max_run_length] * full + [int(value), rest] * bool(rest))
    return bytes(content)


def write_and_read(tmp_path, content):
    (tmp_path / "model.binvox").write_bytes(content)
    return read_binvox(tmp_path / "model.binvox")


grids = arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=12))


@given(grids, st.sampled_from([1, 10, 13, 255]), st.sampled_from(["\n", "\r\n"]))
def test_a_grid_round_trips(tmp_path, grid, max_run_length, newline):
    assert np.array_equal(
        write_and_read(tmp_path, encode_binvox(grid, max_run_length, newline)), grid
    )


@given(grids, st.data())
def test_a_truncated_file_is_rejected_by_name(tmp_path, grid, data):
    content = encode_binvox(grid)
    with pytest.raises(UserError, match=r"model\.binvox"):
        write_and_read(tmp_path, content[: data.draw(st.integers(0, len(content) - 1))])


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.integers(0, 90), st.integers(0, 3), st.binary(max_size=4)), max_size=4)
)
def test_a_corrupt_file_gives_a_bounded_grid_or_an_error(tmp_path, edits):
    content = bytearray(encode_binvox(np.arange(60).reshape(3, 4, 5) % 11 < 4))
    for start, length, replacement in edits:
        content[start : start + length] = replacement
    try:
        grid = write_and_read(tmp_path, bytes(content))
    except UserError as error:
        assert "model.binvox" in str(error)
    else:
        assert grid.dtype == bool and grid.ndim == 3 and grid.size <= 128 * len(content)


@pytest.mark.parametrize("dim", [b"9999 9999 9999", b"-1 -1 1", b"1 1", b"9" * 5000 + b" 1 1"])
def test_invalid_dimensions_are_rejected(tmp_path, dim):
    with pytest.raises(UserError):
        write_and_read(tmp_path, b"#binvox 1\ndim " + dim + b"\ndata\n\x01\x01")
