"""Writes weights under the names that `from_pretrained` looks for, into a staged folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from lowtide import _core, _safetensors, _writing
from lowtide._progress import ticking
from lowtide._save import _shard_bytes
from lowtide._writing import Item


class Options(NamedTuple):
    dtype: torch.dtype | None
    variant: str | None
    max_shard_size: int | str | None


def write_weights(
    items: Mapping[str, Item], folder: Path, stem: str, options: Options, usual_shard_size: str
) -> None:
    size = usual_shard_size if options.max_shard_size is None else options.max_shard_size
    shards = _into_shards(items, _shard_bytes(size))
    variant = f".{options.variant}" if options.variant else ""
    if len(shards) == 1:
        _write_file(items, folder / f"{stem}{variant}.safetensors")
        return
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        name = f"{stem}{variant}-{number:05}-of-{len(shards):05}.safetensors"
        _write_file(shard, folder / name)
        weight_map |= dict.fromkeys(shard, name)
    metadata = {"total_size": sum(item.size for item in items.values())}
    index = json.dumps({"metadata": metadata, "weight_map": weight_map}, indent=2, sort_keys=True)
    (folder / f"{stem}.safetensors.index{variant}.json").write_text(index + "\n")


def _into_shards(items: Mapping[str, Item], most_bytes: int) -> list[dict[str, Item]]:
    shards: list[dict[str, Item]] = [{}]
    size = 0
    for name, item in items.items():
        if size > 0 and size + item.size > most_bytes:
            shards.append({})
            size = 0
        shards[-1][name] = item
        size += item.size
    return shards


def _write_file(items: Mapping[str, Item], path: Path) -> None:
    """`lowtide.save` has one dtype for all tensors."""
    listing = [
        (name, item.size, *_safetensors.as_written(item.key, item.dtype, item.value.shape))
        for name, item in items.items()
    ]
    with ticking(f"saving {path.name}") as ticker:
        _writing.write(_core.begin_safetensors(ticker, path, listing, {}), items)
