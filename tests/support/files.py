"""Builds safetensors headers and indexes byte by byte, and runs `lowtide verify`."""

import json
from pathlib import Path

from support.harness import lowtide as program

INDEX = "model.safetensors.index.json"


def verify(*paths):
    result = program("verify", *paths, timeout=100)
    assert result.stderr == ""
    return result.returncode, result.stdout


def header_of(text, data=b""):
    return len(text).to_bytes(8, "little") + text.encode() + data


def write_index(weight_map, path=INDEX):
    Path(path).write_text(json.dumps({"weight_map": weight_map}))
