"""Seeded properties: lowtide and the stock tools read each other's files, bit for bit."""

import copy
import hashlib
import random
import zipfile

import lowtide
import pytest
import safetensors.torch
import torch
from support.tensors import (
    FORMATS,
    SAFETENSORS_DTYPES,
    TORCH_DTYPES,
    assert_same,
    bytes_of,
    noise,
    random_state,
    random_view,
    stock_load,
)

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn]
SEEDS = range(25)


def save(state, path, **options):
    shards = {"max_shard_size": 1000} if path.endswith(".json") else {}
    lowtide.save(state, path, **shards, **options)


def without_nans(state):
    """torch itself gives a NaN different bits on different paths."""
    return {
        name: t.double().nan_to_num(123.0, torch.inf, -torch.inf) if t.is_floating_point() else t
        for name, t in state.items()
    }


def targets_for(rng, state):
    """Tensors of the same shapes, with gaps and with their axes in any order in memory."""
    targets = {}
    for name, tensor in state.items():
        order = rng.sample(range(tensor.dim()), tensor.dim())
        room = noise([*(tensor.shape[axis] for axis in order), rng.choice([1, 2])], tensor.dtype)
        targets[name] = room[..., 0].permute([order.index(axis) for axis in range(tensor.dim())])
    return targets


@pytest.mark.parametrize("path", FORMATS)
@pytest.mark.parametrize("seed", SEEDS)
def test_our_files_read_back_everywhere(seed, path):
    rng = random.Random(seed)
    state = random_state(rng, TORCH_DTYPES if path == "x.pt" else SAFETENSORS_DTYPES)
    save(state, path)
    assert_same(stock_load(path), state)
    assert_same(lowtide.load(path), state)
    assert_same(lowtide.load(path, into=targets_for(rng, state)), state)
    if path == "x.pt":
        assert_same(torch.load(path, mmap=True), state)
        with zipfile.ZipFile(path) as archive:
            assert archive.testzip() is None


@pytest.mark.parametrize("seed", SEEDS)
def test_we_read_the_stock_writers_files(seed):
    rng = random.Random(seed)
    state = random_state(rng, TORCH_DTYPES)
    torch.save(state, "x.pt")
    assert_same(lowtide.load("x.pt"), state)
    assert_same(lowtide.load("x.pt", into=targets_for(rng, state)), state)

    state = random_state(rng, SAFETENSORS_DTYPES)
    state = {name: torch.empty(t.shape, dtype=t.dtype).copy_(t) for name, t in state.items()}
    safetensors.torch.save_file(state, "x.safetensors")
    assert_same(lowtide.load("x.safetensors"), state)
    assert_same(lowtide.load("x.safetensors", into=targets_for(rng, state)), state)


@pytest.mark.parametrize("path", FORMATS[:2])
@pytest.mark.parametrize("seed", SEEDS)
def test_casts_equal_torch_s(seed, path):
    rng = random.Random(seed)
    state = random_state(rng, [*FLOATS, torch.int64])
    dtype = rng.choice(FLOATS)
    cast = {name: t.to(dtype) if t.is_floating_point() else t for name, t in state.items()}
    expected = without_nans(cast)

    save(state, path, dtype=dtype)
    saved = stock_load(path)
    assert {n: t.dtype for n, t in saved.items()} == {n: t.dtype for n, t in cast.items()}
    assert_same(without_nans(saved), expected)
    written = b"".join(bytes_of(saved[name]) for name in sorted(saved))
    assert lowtide.sha256(state, dtype=dtype) == hashlib.sha256(written).hexdigest()

    save(state, path)
    assert_same(without_nans(lowtide.load(path, dtype=dtype)), expected)
    assert_same(without_nans(lowtide.load(path, into=targets_for(rng, cast))), expected)


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_and_every_tie_is_cast_as_torch_does(narrow):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(narrow)
    middles = ((values[1:].double() + values[:-1].double()) / 2).float().view(torch.int32)
    near = torch.cat([middles - 1, middles, middles + 1]).view(torch.float32)
    for source, dtype in [(values, torch.float32), (near, narrow)]:
        save({"x": source}, "x.safetensors", dtype=dtype)
        assert_same(
            without_nans(stock_load("x.safetensors")), without_nans({"x": source.to(dtype)})
        )


@pytest.mark.parametrize("path", FORMATS[:2])
@pytest.mark.parametrize("seed", SEEDS)
def test_concat_equals_cat(seed, path):
    rng = random.Random(seed)
    torch.manual_seed(seed)

    def build(shape, depth):
        """A value for lowtide, and the tensor that it stands for."""
        kind = rng.choice(["tensor", "deferred", "concat"]) if depth else "concat"
        if kind == "tensor" or depth > 2:
            tensor = torch.randn(shape[::-1]).to(rng.choice(FLOATS[:3]))
            return (tensor.permute(list(reversed(range(len(shape))))),) * 2
        if kind == "deferred":
            value, tensor = build(shape, depth + 1)
            return lowtide.deferred(lambda: value, tensor.shape, tensor.dtype), tensor
        dim = rng.randrange(len(shape))
        first = rng.randrange(shape[dim] + 1)
        shapes = [[*shape[:dim], n, *shape[dim + 1 :]] for n in (first, shape[dim] - first)]
        values, tensors = zip(*(build(part, depth + 1) for part in shapes), strict=True)
        return lowtide.concat(values, dim - rng.choice([0, len(shape)])), torch.cat(tensors, dim)

    value, tensor = build(rng.choice([[7], [1, 9, 4], [5, 6], [3, 700, 800]]), 0)
    dtype = rng.choice([None, torch.bfloat16])
    save({"x": value}, path, dtype=dtype)
    assert_same(stock_load(path), {"x": tensor.to(dtype)})
    assert lowtide.sha256({"x": value}) == hashlib.sha256(bytes_of(tensor)).hexdigest()


@pytest.mark.parametrize("seed", SEEDS)
def test_views_that_overlap_still_do_in_a_torch_file(seed):
    rng = random.Random(seed)
    base = torch.arange(240.0).view(4, 6, 10)
    state = [random_view(rng, base) for _ in range(4)]
    save(state, "x.pt")
    for loaded in (torch.load("x.pt"), lowtide.load("x.pt")):
        expected = copy.deepcopy(state)
        for views in (loaded, expected):
            views[0].fill_(-1)
        assert_same(loaded, expected)
