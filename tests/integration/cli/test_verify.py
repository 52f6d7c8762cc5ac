"""`lowtide verify`, on good, damaged and unreadable files."""

import os
import shutil
import zipfile
from pathlib import Path

import lowtide
import pytest
import safetensors.torch
import torch
from support.files import header_of, verify
from support.tensors import assert_same, damage, flip_bit

STATE = {"good": torch.arange(9.0), "bad\x1b[31m": torch.arange(9, 14), "none": torch.ones(0)}
VICTIM = STATE["bad\x1b[31m"]


@pytest.mark.parametrize(
    ("save", "path", "name"),
    [
        (lowtide.save, "x.safetensors", "1 tensor: 'bad\\x1b[31m'"),
        (lowtide.save, "[a,b].pt", "1 record: 'data/1'"),
        (torch.save, "x.pt", "1 record: 'data/1'"),
    ],
)
def test_damage_is_named(save, path, name):
    save(STATE, path)
    code, output = verify(path)
    assert (code, output.startswith(f"{path} is good: ")) == (0, True)
    damage(path, VICTIM)
    assert verify(path) == (1, f"{path} is damaged: the checksum fails for {name}\n")


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_no_flipped_bit_or_cut_changes_what_is_loaded(suffix):
    lowtide.save(STATE, f"x{suffix}")
    os.mkdir("copies")
    harmful = set()
    for offset in range(os.path.getsize(f"x{suffix}")):
        flipped, cut = (f"copies/{kind}{offset}{suffix}" for kind in ("flipped", "cut"))
        flip_bit(shutil.copy(f"x{suffix}", flipped), offset)
        os.truncate(shutil.copy(f"x{suffix}", cut), offset)
        for path in (flipped, cut):
            try:
                assert_same(lowtide.load(path), STATE)
                assert (path, suffix) == (flipped, ".pt")  # a zip has padding, and fields twice
            except lowtide.Error:
                harmful.add(path)
    lines = verify("copies")[1].splitlines()
    passed = {line.split()[0] for line in lines if " is good" in line or " has no " in line}
    assert harmful
    assert not harmful & passed


def test_files_without_a_checksum_say_so():
    lowtide.save(STATE, "ours.safetensors")
    with safetensors.safe_open("ours.safetensors", "pt") as file:
        safetensors.torch.save_file(STATE, "again.safetensors", file.metadata())
    safetensors.torch.save_file(STATE, "stock.safetensors")
    torch.save(STATE, "old.pt", _use_new_zipfile_serialization=False)
    with zipfile.ZipFile("packed.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", b"N.")
    assert verify("again.safetensors", "stock.safetensors", "old.pt", "packed.pt") == (
        0,
        "again.safetensors has no checksum: another tool has saved it again\n"
        "stock.safetensors has no checksum: another tool wrote it\n"
        "old.pt has no checksum: torch.save's old format has none\n"
        "packed.pt has no checksum: compressed records cannot be checked\n",
    )


def test_a_folder_is_searched_and_each_file_checked_once():
    for step in (1, 2):
        path = lowtide.Checkpoints("run/checkpoints").save(step, STATE)
    lowtide.save(STATE, "run/model.safetensors.index.json", max_shard_size=1)
    Path("run/notes.txt").write_text("not weights")
    code, output = verify("run")
    assert (code, output.count(" is good"), output.count("\n")) == (0, 5, 5)

    damage(path, VICTIM)
    os.remove("run/model-00001-of-00003.safetensors")
    code, output = verify("run")
    assert code == 1
    assert "its shard model-00001-of-00003.safetensors is missing" in output
    assert "step-000000002.pt is damaged" in output


def test_what_cannot_be_read_exits_with_2_and_the_rest_is_checked():
    lowtide.save(STATE, "x.pt")
    Path("text.pt").write_text("hello")
    for path, words in [("gone.pt", "No such file"), ("text.pt", "neither"), ("tmp", "holds no")]:
        code, output = verify(path, "x.pt")
        assert (code, words in output, "x.pt is good" in output) == (2, True, True)


ONE_BYTE = '{"dtype":"U8","shape":[1],"data_offsets":[0,1]}'
NO_BYTES = '{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (header_of(f'{{"a":{ONE_BYTE},"a":{ONE_BYTE}}}', b"x"), "twice"),
        (header_of(f'{{"a":{ONE_BYTE},"b":{ONE_BYTE}}}', b"x"), "out of place"),
        (header_of(f'{{"a":{ONE_BYTE}}}', b"xx"), "follow its last tensor"),
        (header_of(f'{{"a":{ONE_BYTE.replace("[1]", f"[{2**40},{2**40}]")}}}', b"x"), "shape"),
        (header_of(f'{{"a":{ONE_BYTE.replace("[1]", "[-1]")}}}', b"x"), "size of -1"),
        (header_of('{"a":{"dtype":"U8"}}'), "lacks"),
        (header_of('{"a":[]}'), "lacks"),
        (header_of(f'{{"a":{ONE_BYTE.replace("[1]", "[[1]]")}}}', b"x"), "lacks"),
        (header_of(f'{{"a":{ONE_BYTE.replace("[0,1]", "[0,1,1]")}}}', b"x"), "lacks"),
        (header_of(f'{{"a":{NO_BYTES.replace("[0]", f"[0,{2**40},{2**40}]")}}}'), "shape"),
        (header_of("{}\0 "), "not JSON"),
        ((2**31).to_bytes(8, "little") + b"{", "claims 2147483648 bytes"),
        (bytes(4096), "zeros"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_explained(contents, words):
    Path("x.safetensors").write_bytes(contents)
    code, output = verify("x.safetensors")
    assert (code, words in output) == (1, True), output


def test_a_folder_that_cannot_be_looked_at_is_not_passed_over(monkeypatch):
    top = Path("out").absolute()
    with monkeypatch.context() as walk:
        for name in ["out", *["d" * 250] * 17]:  # the last lies past PATH_MAX
            os.mkdir(name)
            walk.chdir(name)
    lowtide.save(STATE, top / "x.pt")
    code, output = verify("out")
    assert (code, "File name too long" in output, "x.pt is good" in output) == (2, True, True)
