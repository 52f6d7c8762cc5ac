"""Files that need 64-bit offsets."""

import os
import zipfile

import lowtide
import pytest
import safetensors.torch
import torch
from support.harness import GiB
from support.harness import lowtide as program
from support.tensors import assert_same


@pytest.mark.parametrize("path", ["x.pt", "x.safetensors"])
def test_a_tensor_over_4_gib(path):
    row = torch.arange(2**20 + 1, dtype=torch.int32)
    large = row.expand(1025, -1)
    lowtide.save({"large": lowtide.concat([large]), "after": row}, path)
    try:
        assert os.path.getsize(path) > 4 * GiB
        if path == "x.pt":
            loaded = torch.load(path, mmap=True)
            with zipfile.ZipFile(path) as archive:
                assert archive.read("archive/data/1") == row.numpy().tobytes()
        else:
            loaded = safetensors.torch.load_file(path)
        assert_same([loaded["large"][-1], loaded["after"]], [row, row])
        assert_same(lowtide.load(path, into={"after": -row}, strict=False), {"after": row})
        assert program("verify", path).returncode == 0
    finally:
        os.remove(path)
