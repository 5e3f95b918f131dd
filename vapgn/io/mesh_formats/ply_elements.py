"""Parses the PLY container, in text or binary, into elements and their properties."""

import re
import struct
from typing import NamedTuple

import numpy as np

from vapgn.errors import check_declared_count
from vapgn.geometry.polygons import expand_ranges
from vapgn.io.limits import check_face_count
from vapgn.io.parsing import RaggedArray, parse_numbers, remove_comments, split_lines

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_CODES = {
    name: code
    for code, names in {
        "b": ("char", "int8"),
        "B": ("uchar", "uint8"),
        "h": ("short", "int16"),
        "H": ("ushort", "uint16"),
        "i": ("int", "int32"),
        "I": ("uint", "uint32"),
        "q": ("int64",),
        "Q": ("uint64",),
        "e": ("half", "float16"),
        "f": ("float", "float32"),
        "d": ("double", "float64"),
    }.items()
    for name in names
}


class Element(NamedTuple):
    """The properties of an element's records, by lower-case name."""

    scalars: dict[str, np.ndarray]
    lists: dict[str, RaggedArray]
    type_codes: dict[str, str]  # as declared, in the notation of `struct`


class _Property(NamedTuple):
    name: str
    type_code: str
    value_format: str  # as stored, for `struct` and NumPy
    length_format: str | None  # None for a scalar


class _Declaration(NamedTuple):
    name: str
    record_count: int
    properties: list[_Property]


def parse_elements(content: bytes) -> tuple[dict[str, Element], list[bytes]]:
    """The elements by lower-case name, and the lines of the header."""
    if not (end := re.search(rb"(?<=[\r\n])[ \t]*end_header[ \t]*(\r\n|\n|\r|$)", content)):
        raise ValueError("it has no PLY header")
    header, body = split_lines(content[: end.start()]), content[end.end() :]
    is_text, declarations = _parse_header(header)
    check_declared_count(
        sum(d.record_count for d in declarations if d.properties), len(body), "records"
    )
    check_face_count(sum(d.record_count for d in declarations if d.name == "face"))
    if is_text:
        # Text is then read as binary whose every value is float64, whatever type it declares.
        body = parse_numbers(remove_comments(body.rstrip(b"\0\x1a"))).tobytes()

    elements, offset = {}, 0
    for declaration in declarations:
        if declaration.properties:
            elements[declaration.name], offset = _parse_element(declaration, body, offset)
    if body[offset:] if is_text else body[offset:].strip(b" \t\r\n\0"):
        raise ValueError("it has more data than its header declares")
    return elements, header


def _parse_header(lines: list[bytes]) -> tuple[bool, list[_Declaration]]:
    """Whether the body is text, and the declared elements."""
    encoding, declarations = "", list[_Declaration]()

    def get_format(type_name: str) -> str:
        return _BYTE_ORDERS[encoding] + ("d" if encoding == "ascii" else _TYPE_CODES[type_name])

    for line in (line.decode(errors="replace") for line in lines):
        match line.lower().split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if encoding and count.isdecimal():
                declarations.append(_Declaration(name, int(count), []))
            case ["property", "list", length_type, value_type, name] if declarations and (
                {length_type, value_type} <= _TYPE_CODES.keys()
            ):
                formats = get_format(value_type), get_format(length_type)
                declarations[-1].properties.append(
                    _Property(name, _TYPE_CODES[value_type], *formats)
                )
            case ["property", value_type, name, *_] if declarations and value_type in _TYPE_CODES:
                declarations[-1].properties.append(
                    _Property(name, _TYPE_CODES[value_type], get_format(value_type), None)
                )
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has an invalid line: {line}")
    return encoding == "ascii", declarations


def _parse_element(declaration: _Declaration, body: bytes, offset: int) -> tuple[Element, int]:
    """The element that begins at `offset`, and the offset of its end."""
    # Usually all records are as long as the first, and their offsets need no sequential scan.
    record_count = declaration.record_count
    bounds = _scan_records(declaration, body, offset, min(record_count, 1))
    record_size = int(bounds[-1]) - offset
    if offset + record_count * record_size <= len(body):
        bounds = offset + record_size * np.arange(record_count + 1)
        if element := _gather_properties(declaration, body, bounds):
            return element, int(bounds[-1])
    bounds = _scan_records(declaration, body, offset, record_count)
    element = _gather_properties(declaration, body, bounds)
    assert element
    return element, int(bounds[-1])


def _scan_records(declaration: _Declaration, body: bytes, offset: int, count: int) -> np.ndarray:
    """The `count` + 1 offsets that delimit the first `count` records."""
    layout = [
        (struct.calcsize(p.value_format), p.length_format and struct.Struct(p.length_format))
        for p in declaration.properties
    ]
    bounds = [offset]
    for _ in range(count):
        for value_size, length_struct in layout:
            length = 1
            if length_struct and offset + length_struct.size <= len(body):
                [length] = length_struct.unpack_from(body, offset)
                if not length >= 0 or length % 1:
                    raise ValueError(f"a {declaration.name} has a list of length {length}")
            offset += int(length) * value_size + (length_struct.size if length_struct else 0)
        if offset > len(body):
            check_declared_count(
                declaration.record_count, len(bounds) - 1, f"{declaration.name} records"
            )
        bounds.append(offset)
    return np.array(bounds)


def _gather_properties(
    declaration: _Declaration, body: bytes, bounds: np.ndarray
) -> Element | None:
    """None if `bounds` are not the offsets that delimit the records."""
    element = Element({}, {}, {p.name: p.type_code for p in declaration.properties})
    offsets, ends = bounds[:-1], bounds[1:]
    for name, _, value_format, length_format in declaration.properties:
        value_size = struct.calcsize(value_format)
        if (offsets + struct.calcsize(length_format or value_format) > ends).any():
            return None
        if length_format is None:
            element.scalars[name] = _gather_values(body, value_format, offsets)
            offsets = offsets + value_size
            continue
        lengths = _gather_values(body, length_format, offsets)
        offsets = offsets + struct.calcsize(length_format)
        if not ((lengths >= 0) & (lengths <= (ends - offsets) // value_size)).all():
            return None
        lengths = lengths.astype(int)
        records, positions = expand_ranges(np.zeros_like(lengths), lengths)
        values = _gather_values(body, value_format, offsets[records] + positions * value_size)
        element.lists[name] = RaggedArray(values, lengths)
        offsets = offsets + lengths * value_size
    return element if np.array_equal(offsets, ends) else None


def _gather_values(body: bytes, value_format: str, offsets: np.ndarray) -> np.ndarray:
    """The values at byte `offsets`, which need not be aligned."""
    dtype = np.dtype(value_format)
    value_count = max(len(body) - dtype.itemsize + 1, 0)
    return np.asarray(np.ndarray(value_count, dtype, body, strides=1)[offsets])
