"""Sharded safetensors: naming and replacing shards, and exchanging them with Hugging Face."""

import json
import os
import re
from pathlib import Path

import lowtide
import pytest
import safetensors.torch
import torch
from support.files import INDEX, verify, write_index
from support.tensors import assert_same, stock_load


def state(value):
    return {name: torch.full((100,), float(value)) for name in "abc"}


def shards():
    return set(json.loads(Path(INDEX).read_text())["weight_map"].values())


def files():
    return set(os.listdir()) - {"tmp"}


def language_model(seed):
    import transformers

    torch.manual_seed(seed)
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=50, n_positions=8)
    return transformers.GPT2LMHeadModel(config)


def test_shards_have_the_usual_names_and_keep_to_their_size():
    lowtide.save({**state(1), "large": torch.ones(999)}, INDEX, max_shard_size="0.8kB")
    index = json.loads(Path(INDEX).read_text())
    numbers = {"a": 1, "b": 1, "c": 2, "large": 3}
    names = {name: f"model-0000{n}-of-00003.safetensors" for name, n in numbers.items()}
    assert index == {"metadata": {"total_size": 1200 + 3996}, "weight_map": names}


def test_new_shards_never_take_the_names_of_live_shards_and_other_files_stay():
    for name in ("config.json", "model-notes.safetensors", "model-00007-of-00009.safetensors"):
        safetensors.torch.save_file(state(9), name)
    lowtide.save(state(0), "model-finetune.safetensors.index.json")
    others = files()
    live = set()
    for value in range(4):
        lowtide.save(state(value), INDEX, max_shard_size=400)
        assert not live & shards()
        live = shards()
        assert all(re.fullmatch(r"model-\d{5}-of-\d{5}\.safetensors", name) for name in live)
        assert files() == {INDEX, *live, *others}
        assert_same(stock_load(INDEX), state(value))


@pytest.mark.parametrize("spelling", ['"model-', '"./model-'])
def test_shards_that_a_copy_of_the_index_lists_stay(spelling):
    lowtide.save(state(1), INDEX, max_shard_size=400)
    copy = Path(INDEX).read_text().replace('"model-', spelling)
    Path("best.safetensors.index.json").write_text(copy)
    lowtide.save(state(2), INDEX, max_shard_size=400)
    assert_same(lowtide.load("best.safetensors.index.json"), state(1))


def test_a_failed_save_leaves_shards_whose_index_is_away():
    lowtide.save(state(1), INDEX, max_shard_size=400)
    os.rename(INDEX, "backup")
    with pytest.raises(ZeroDivisionError):
        lowtide.save({"a": lowtide.deferred(lambda: 1 / 0, [1], torch.float32)}, INDEX)
    os.rename("backup", INDEX)
    assert_same(lowtide.load(INDEX), state(1))


def test_a_save_inside_a_save_does_not_wait_for_itself():
    def as_a_signal_handler_might():
        lowtide.save(state(1), INDEX)
        return torch.ones(1)

    lowtide.save({"a": lowtide.deferred(as_a_signal_handler_might, [1], torch.float32)}, INDEX)
    assert_same(lowtide.load(INDEX), {"a": torch.ones(1)})
    assert files() == {INDEX, *shards()}


def test_a_damaged_index_is_replaced_with_its_shards():
    lowtide.save(state(1), INDEX, max_shard_size=400)
    Path(INDEX).write_text("{")
    lowtide.save(state(2), INDEX, max_shard_size=400)
    assert files() == {INDEX, *shards()}


@pytest.mark.parametrize("earlier_shard_size", ["1GB", "10KB"])
def test_from_pretrained_gets_the_new_weights(earlier_shard_size):
    language_model(0).save_pretrained(".", max_shard_size=earlier_shard_size)
    model = language_model(1)
    for _ in ("usual names", "the next generation"):
        lowtide.save(model.state_dict(), INDEX, max_shard_size="10KB")
        assert_same(type(model).from_pretrained(".").state_dict(), model.state_dict())
        assert {name for name in files() if name.endswith(".safetensors")} == shards()


def test_diffusers_reads_our_shards():
    import diffusers

    model = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2)
    model.save_pretrained(".")
    for _ in ("usual names", "the next generation"):
        torch.nn.init.normal_(model.quant_conv.weight)
        lowtide.save(model, "diffusion_pytorch_model.safetensors.index.json", max_shard_size="9KB")
        assert_same(type(model).from_pretrained(".").state_dict(), model.state_dict())


@pytest.mark.parametrize("shard_size", ["1GB", "10KB"])
def test_a_folder_from_save_pretrained_loads_with_its_tied_weight_left_out(shard_size):
    model = language_model(0)
    model.save_pretrained("saved", max_shard_size=shard_size)
    assert_same(lowtide.load("saved", into=language_model(1)).state_dict(), model.state_dict())


def test_shards_from_torch_save_load():
    for name, tensor in state(1).items():
        torch.save({name: tensor}, f"{name}.bin")
    write_index({name: f"{name}.bin" for name in "abc"}, "pytorch_model.bin.index.json")
    assert_same(lowtide.load("."), state(1))


def test_the_links_of_the_hugging_face_cache_load():
    lowtide.save(state(1), INDEX, max_shard_size=400)
    names = files()
    os.makedirs("snapshots/main")
    os.mkdir("blobs")
    for number, name in enumerate(names):
        os.rename(name, f"blobs/{number}")
        os.symlink(f"../../blobs/{number}", f"snapshots/main/{name}")
    os.symlink(f"snapshots/main/{INDEX}", INDEX)
    for path in ("snapshots/main", INDEX):
        assert_same(lowtide.load(path), state(1))
        code, output = verify(path)
        assert (code, output.count(" is good")) == (0, 3)


def test_a_single_file_beside_an_index_is_warned_of():
    lowtide.save(state(1), INDEX)
    with pytest.warns(UserWarning, match="is older than model.safetensors"):
        lowtide.save(state(2), "model.safetensors")


@pytest.mark.parametrize(
    ("weight_map", "error", "message"),
    [
        ({"a": "gone.safetensors"}, lowtide.CorruptError, "gone.safetensors is missing"),
        ({"z": "one.safetensors"}, lowtide.CorruptError, "lacks tensor 'z'"),
        ({"a": 3}, lowtide.FormatError, "not a shard index"),
    ],
)
def test_a_bad_index_is_explained(weight_map, error, message):
    lowtide.save(state(1), "one.safetensors")
    write_index(weight_map)
    with pytest.raises(error, match=message):
        lowtide.load(INDEX)


def test_a_folder_must_hold_one_set_of_weights():
    with pytest.raises(lowtide.FormatError, match="holds no safetensors"):
        lowtide.load(".")
    for name in ("a.safetensors", "b.safetensors"):
        lowtide.save(state(1), name)
    with pytest.raises(lowtide.FormatError, match=r"a\.safetensors, b\.safetensors"):
        lowtide.load(".")
