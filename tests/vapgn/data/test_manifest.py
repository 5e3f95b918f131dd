"""Reading a manifest.csv."""

import pytest

from tests.vapgn.conftest import PREPARE_CONFIG
from vapgn.data.sources import find_sources
from vapgn.data.store import Shape
from vapgn.errors import UserError


def find_shapes(directory):
    return [Shape(s.name, s.category, *s.splits) for s in find_sources(directory, PREPARE_CONFIG)]


@pytest.mark.parametrize(
    "text",
    [
        "file,split\ncar/a.ply,test\ncar/b é.ply,val\n",
        "\ufeffFile;Split\r\ncar\\a.ply;Test\r\n\r\n;\r\ncar/b é.ply;validation",
        'My shapes\n\nnote\t"file"\tsplit\n1\t./car/a.ply\ttest\n2\t"car/b é.ply"\t val \n',
    ],
)
def test_manifest_dialects_give_the_same_splits(source, text):
    (source / "manifest.csv").write_bytes(text.encode())
    assert find_shapes(source) == [
        Shape("car/a.ply", "car", "test"),
        Shape("car/b é.ply", "car", "val"),
    ]
    assert [shape.split for shape in find_shapes(source.parent)] == ["test", "val"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"name,set\ncar/a.ply,test", "no header line"),
        (b"file,split\ncar/a.ply,holdout", "line 2: the split is 'holdout'"),
        (b"file,split\n\ncar/z.ply,test", "line 3: there is no file 'car/z.ply'"),
        (b"file,split\ncar/a.ply,test\ncar/a.ply,train", "two splits"),
        ("file,split\ncar/b é.ply,test".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_invalid_manifest_is_rejected(source, text, message):
    (source / "manifest.csv").write_bytes(text)
    with pytest.raises(UserError, match=message):
        find_shapes(source)
