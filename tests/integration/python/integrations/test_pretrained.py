"""save_pretrained, against the libraries' own writers and readers."""

import copy
import json
import os
import warnings
from pathlib import Path

import diffusers
import lowtide
import pytest
import safetensors.torch
import torch
import transformers
from lowtide.integrations._lazy_conversion import convert_lazily
from lowtide.integrations.diffusers import save_pretrained
from support.frameworks import contents_of, diffusion_pipeline, language_model, run_sample, unet
from support.harness import lowtide as program
from support.tensors import assert_same
from support.toy_device import TOY

BF16, FP16 = torch.bfloat16, torch.float16


def weights_in(folder):
    files = Path(folder).glob("*.safetensors")
    weights = {name: t for file in files for name, t in safetensors.torch.load_file(file).items()}
    return dict(sorted(weights.items()))


def assert_same_folder(ours, stock):
    assert contents_of(ours).keys() == contents_of(stock).keys()
    for folder in {path.parent for path in Path(stock).rglob("*.safetensors")}:
        assert_same(weights_in(ours / folder.relative_to(stock)), weights_in(folder))
    for path in Path(stock).rglob("*.json"):
        assert (ours / path.relative_to(stock)).read_text() == path.read_text()


def llava():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    vision = transformers.CLIPVisionConfig(image_size=8, patch_size=4, **sizes)
    config = transformers.LlavaConfig(vision_config=vision, text_config=language_model().config)
    return transformers.LlavaForConditionalGeneration(config)


MODELS = {
    "plain": language_model,
    "tied": lambda: language_model(tie_word_embeddings=True),
    "fused-experts": lambda: language_model("mixtral", num_local_experts=3),
    "renamed-with-two-configs": llava,
    "channels-last": lambda: unet().to(memory_format=torch.channels_last),
    "pipeline": diffusion_pipeline,
}


@pytest.mark.parametrize("dtype", [None, BF16])
@pytest.mark.parametrize("name", MODELS)
def test_save_pretrained_writes_what_a_cast_copy_would(name, dtype):
    model = MODELS[name]()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        save_pretrained(model, "ours", dtype=dtype)
    copy.deepcopy(model).to(dtype or torch.float32).save_pretrained("stock")
    assert_same_folder(Path("ours"), "stock")
    assert model.dtype is torch.float32
    assert type(model).from_pretrained("ours").config


def test_the_configs_of_a_model_s_parts_get_the_dtype_too():
    llava().save_pretrained("first")
    model = transformers.LlavaForConditionalGeneration.from_pretrained("first")
    save_pretrained(model, "out", dtype=BF16)
    config = transformers.AutoConfig.from_pretrained("out")
    assert (config.text_config.torch_dtype, config.vision_config.torch_dtype) == (BF16, BF16)


def test_the_sample_exports_in_its_dtype():
    model = run_sample("`save_pretrained`")["model"]
    read = type(model).from_pretrained("export", torch_dtype="auto")
    assert_same(read.state_dict(), model.to(BF16).state_dict())


def test_an_export_is_read_in_its_dtype_with_its_ties_and_generation_config():
    model = language_model(tie_word_embeddings=True)
    model.generation_config.max_length = 7
    save_pretrained(model, "export", dtype=BF16, max_shard_size="2GB")
    read = transformers.AutoModelForCausalLM.from_pretrained("export", torch_dtype="auto")
    assert (read.dtype, read.generation_config.max_length) == (BF16, 7)
    assert read.lm_head.weight is read.model.embed_tokens.weight
    assert_same(read.state_dict(), copy.deepcopy(model).to(BF16).state_dict())
    assert model.config.torch_dtype != BF16
    assert "is good" in program("verify", "export").stdout


@pytest.mark.parametrize("variant", [None, "fp16"])
@pytest.mark.parametrize("make", [language_model, unet])
def test_shards_and_single_files_replace_each_other_and_nothing_else(make, variant):
    make().save_pretrained("out", variant=variant, max_shard_size="5KB")
    replaced = contents_of("out")
    make().save_pretrained("out", variant="other", max_shard_size="10KB")
    Path("out/logs").mkdir()
    Path("out/logs/events").write_text("kept")
    Path("out/tokenizer.json").write_text("kept")
    others = {name: data for name, data in contents_of("out").items() if name not in replaced}

    for size, is_sharded in (("8KB", True), (None, False), (10_000, True)):
        model = make()
        save_pretrained(model, "out", variant=variant, max_shard_size=size)
        read = type(model).from_pretrained("out", variant=variant)
        assert_same(read.state_dict(), model.state_dict())
        files = contents_of("out")
        assert others.items() <= files.items()
        own = {name for name in files.keys() - others.keys() if "config" not in name}
        indexes = [name for name in own if name.endswith(".json")]
        assert len(indexes) == is_sharded
        if is_sharded:
            assert own == {*indexes, *json.loads(files[indexes[0]])["weight_map"].values()}
        else:
            assert len(own) == 1
    assert sorted(os.listdir()) == ["out", "tmp"]


def test_a_pipeline_s_variant_and_shards_reach_each_model():
    pipe = diffusion_pipeline()
    pipe.unet = torch.compile(pipe.unet, backend="eager")
    save_pretrained(pipe, "out", dtype=FP16, variant="fp16", max_shard_size="2KB")
    read = diffusers.DiffusionPipeline.from_pretrained("out", variant="fp16", torch_dtype=FP16)
    for name in ("unet", "vae", "text_encoder"):
        assert len(list(Path("out", name).glob("*.fp16-*.safetensors"))) > 1
        assert lowtide.sha256(getattr(read, name)) == lowtide.sha256(
            getattr(pipe, name), dtype=FP16
        )
    assert "save_pretrained" not in vars(pipe.vae)


def t5():
    config = transformers.T5Config(vocab_size=8, d_model=8, d_kv=4, d_ff=8, num_layers=1)
    return transformers.T5ForConditionalGeneration(config)


def wan():
    sizes = {"num_attention_heads": 2, "attention_head_dim": 12, "text_dim": 8, "ffn_dim": 8}
    return diffusers.WanTransformer3DModel(num_layers=1, freq_dim=8, **sizes)


@pytest.mark.parametrize("make", [t5, wan])
def test_modules_that_are_kept_in_fp32_are_not_rounded(make):
    model = make()
    model.save_pretrained("whole")
    save_pretrained(model, "cast", dtype=FP16)
    assert {tensor.dtype for tensor in weights_in("cast").values()} == {FP16, torch.float32}
    cast, whole = (type(model).from_pretrained(f, torch_dtype=FP16) for f in ("cast", "whole"))
    assert_same(cast.state_dict(), whole.state_dict())


def test_an_average_is_saved_in_place_of_the_weights():
    model = language_model(tie_word_embeddings=True)
    ema = lowtide.EMA(model)
    expected = lowtide.sha256(model)
    torch.nn.init.zeros_(model.lm_head.weight)
    save_pretrained(model, "out", state_dict=ema.weights())
    assert lowtide.sha256(type(model).from_pretrained("out")) == expected
    assert "lm_head.weight" not in weights_in("out")


@pytest.mark.toy
def test_weights_come_from_another_device():
    model = language_model("mixtral", num_local_experts=2)
    save_pretrained(model, "cpu", dtype=BF16)
    moved = {name: tensor.to(TOY) for name, tensor in model.state_dict().items()}
    save_pretrained(model, "device", dtype=BF16, state_dict=moved)
    assert contents_of("device") == contents_of("cpu")


CONVERSIONS = {
    "joined": lambda s: {"x": torch.cat([s["a"], s["b"].t()], dim=1)},
    "permuted": lambda s: {"x": s["a"].t().contiguous().view(2, 2, 4).transpose(0, 1).reshape(16)},
    "stacked-and-split": lambda s: dict(
        zip("xy", torch.stack([*s.values()]).chunk(2, 1), strict=True)
    ),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_lazy_conversion_gives_what_the_eager_conversion_does(name):
    state = {"a": torch.rand(4, 4), "b": torch.rand(4, 4)}
    values = {key: value for key, (value, _) in convert_lazily(CONVERSIONS[name], state).items()}
    assert not any(isinstance(value, torch.Tensor) for value in values.values())
    assert lowtide.sha256(values) == lowtide.sha256(CONVERSIONS[name](state))


@pytest.mark.parametrize("change", [lambda a: a.clone().mul_(2), lambda a: a * a.max().item()])
def test_a_conversion_that_cannot_be_lazy_is_really_run(change):
    state = {"a": torch.rand(4)}
    with pytest.warns(UserWarning, match="takes a copy"):
        results = convert_lazily(lambda weights: {"x": change(weights["a"])}, state)
    assert torch.equal(results["x"][0], change(state["a"]))


def test_an_offloaded_model_is_left_to_its_own_method():
    model = language_model()
    model.save_pretrained("first")
    places = {"model": "cpu", "lm_head": "disk"}
    offloaded = type(model).from_pretrained("first", device_map=places, offload_folder="disk")
    with pytest.raises(lowtide.UnsupportedError, match=r"dtype= is refused.*offloaded"):
        save_pretrained(offloaded, "out", dtype=BF16)
    assert not os.path.exists("out")
    with pytest.warns(UserWarning, match="not bounded"):
        save_pretrained(offloaded, "out")
    assert_same(weights_in("out"), weights_in("first"))


def test_bad_input_is_named_and_changes_nothing():
    model = language_model()
    save_pretrained(model, "out")
    Path("file").write_text("kept")
    before = contents_of(".")
    adapters = diffusers.MultiControlNetModel([diffusers.ControlNetModel.from_unet(unet())] * 2)
    unreadable = {"w": torch.ones(1, device="meta")}
    for error, match, arguments, options in [
        (TypeError, "no save_pretrained", (torch.nn.Linear(1, 1), "out"), {}),
        (ValueError, "floating", (model, "out"), {"dtype": torch.int8}),
        (ValueError, "variant", (model, "out"), {"variant": "a/b"}),
        (ValueError, "above zero", (model, "out"), {"max_shard_size": 0}),
        (ValueError, "one model", (diffusion_pipeline(), "out"), {"state_dict": {}}),
        (ValueError, "empty", (model, "out"), {"state_dict": {}}),
        (lowtide.UnsupportedError, "meta", (model, "out"), {"state_dict": unreadable}),
        (lowtide.UnsupportedError, "beside", (adapters, "out"), {}),
        (NotADirectoryError, "file", (model, "file"), {}),
    ]:
        with pytest.raises(error, match=match):
            save_pretrained(*arguments, **options)
        assert contents_of(".") == before
    assert sorted(os.listdir()) == ["file", "out", "tmp"]


def test_the_folder_itself_stays_with_its_open_files_links_and_permissions(monkeypatch):
    save_pretrained(unet(), "real/nested")
    os.symlink("real/nested", "link")
    os.chmod("link/config.json", 0o640)
    with open("link/log", "w") as log:
        save_pretrained(unet(), "link/")
        monkeypatch.chdir("link")
        save_pretrained(model := unet(), ".")
        log.write("later")
    assert Path("log").read_text() == "later"
    assert os.stat("config.json").st_mode & 0o777 == 0o640
    assert os.listdir("..") == ["nested"]
    assert lowtide.sha256(lowtide.load(".")) == lowtide.sha256(model)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_save_into_a_folder_of_links_leaves_the_originals(link):
    model = language_model()
    save_pretrained(model, "blobs", max_shard_size="2KB")
    before = contents_of("blobs")
    os.mkdir("snapshot")
    for name in os.listdir("blobs"):
        link(os.path.abspath(f"blobs/{name}"), f"snapshot/{name}")
    for folder in ("snapshot", "plain"):
        save_pretrained(model, folder, dtype=BF16, max_shard_size="2KB")
    assert contents_of("blobs") == before
    assert contents_of("snapshot") == contents_of("plain")
