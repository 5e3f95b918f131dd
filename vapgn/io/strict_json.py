"""JSON that every parser accepts."""

import json


def format_json(value: object, indent: int | None = None) -> str:
    """Like `json.dumps`, but writes infinities and NaN, which JSON lacks, as null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)
