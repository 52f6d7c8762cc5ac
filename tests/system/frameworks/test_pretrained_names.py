"""`load(into=)` against `from_pretrained`, on small models whose files have other names."""

import contextlib
import copy
import json
from pathlib import Path

import diffusers
import lowtide
import pytest
import torch
import transformers
from accelerate import init_empty_weights
from lowtide.integrations.transformers import save_pretrained
from safetensors.torch import load_file
from support.frameworks import language_model, unet
from support.peak_memory import extra_memory
from support.pretrained import SIZES, assert_same_weights, edit_file, refusal, rename_in_file, vit

pytestmark = pytest.mark.filterwarnings("error:.*(stay on meta|left these out|does not use)")


def bert(kind="BertModel"):
    return getattr(transformers, kind)(transformers.BertConfig(vocab_size=9, **SIZES))


def mixtral(width=16, experts=11):
    return language_model("mixtral", width, num_local_experts=experts)


def llava():
    vision = transformers.CLIPVisionConfig(image_size=8, patch_size=4, **SIZES)
    config = transformers.LlavaConfig(vision_config=vision, text_config=language_model().config)
    return transformers.LlavaForConditionalGeneration(config)


def tied():
    return language_model(tie_word_embeddings=True)


def randomised(model):
    for weight in model.parameters():
        weight.detach().normal_()
    return model


@pytest.mark.parametrize("shard_size", [None, "4KB"])
@pytest.mark.parametrize("make", [vit, mixtral, llava, tied, unet])
def test_an_export_loads_into_a_live_or_an_empty_model(make, shard_size):
    source = randomised(make())
    save_pretrained(source, "out", max_shard_size=shard_size)
    with init_empty_weights():
        empty = make()
    for model in (make(), empty):
        lowtide.load("out", into=model)
        assert_same_weights(model, source)
        assert len([*model.parameters()]) == len([*source.parameters()])


def test_experts_are_cast_and_reach_a_wrapped_model_in_inference_mode():
    source, model = randomised(mixtral()).bfloat16(), mixtral()
    save_pretrained(source, "out")
    with torch.inference_mode():
        lowtide.load("out", into=torch.compile(model, backend="eager"))
    assert_same_weights(model, source.float())


def test_experts_are_joined_with_no_copy():
    source, model = mixtral(768, 8), mixtral(768, 8)  # 108 MiB of experts in each layer
    save_pretrained(source, "out")
    extra, _ = extra_memory(lambda: lowtide.load("out", into=model))
    assert extra < 32
    assert lowtide.sha256(model) == lowtide.sha256(source)


@pytest.mark.parametrize("lacking", ["experts.3.", "experts.3.w1"])
def test_a_missing_expert_is_refused(lacking):
    mixtral().save_pretrained("out")
    edit_file(lambda weights: {key: t for key, t in weights.items() if lacking not in key})
    assert "experts" in refusal(mixtral())


@pytest.mark.parametrize("is_zip", [True, False])
def test_an_old_torch_file_is_renamed_and_converted_too(is_zip):
    source, model = randomised(mixtral()), mixtral()
    source.save_pretrained("out")
    weights = load_file("out/model.safetensors")
    torch.save(weights, "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    assert_same_weights(lowtide.load(".", into=model), source)


def test_gamma_beta_and_stale_buffers():
    source = randomised(bert())
    source.save_pretrained("out")
    rename_in_file({"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"})
    edit_file(lambda weights: weights | {"embeddings.position_ids": torch.arange(512)[None]})
    assert_same_weights(lowtide.load("out", into=bert()), source)


def test_the_old_names_of_weight_norm():
    sizes = {"conv_dim": [4], "conv_stride": [2], "conv_kernel": [2]}
    config = transformers.Wav2Vec2Config(num_conv_pos_embedding_groups=2, **sizes, **SIZES)
    source = randomised(transformers.Wav2Vec2Model(config))
    source.save_pretrained("out")
    new = "parametrizations.weight.original"
    rename_in_file({f"{new}0": "weight_g", f"{new}1": "weight_v"})
    assert_same_weights(lowtide.load("out", into=transformers.Wav2Vec2Model(config)), source)


def test_diffusers_old_names_of_attention():
    def vae():
        return diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)

    source = randomised(vae())
    source.save_pretrained("out")
    old = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    rename_in_file(old, "out/diffusion_pytorch_model.safetensors")
    assert_same_weights(lowtide.load("out", into=vae()), source)


def test_a_base_model_takes_a_file_with_a_head_and_says_so():
    source, model = randomised(bert("BertForPreTraining")), bert()
    source.save_pretrained("out")
    with pytest.warns(UserWarning, match="BertModel does not use: cls.predictions.bias"):
        lowtide.load("out", into=model)
    assert_same_weights(model, source.bert)


def test_a_new_head_is_refused_with_a_way_that_works():
    source, model = randomised(bert()), bert("BertForSequenceClassification")
    source.save_pretrained("out")
    head = copy.deepcopy(model.classifier)
    message = refusal(model)
    assert message.count(" is missing") == message.count("['classifier.") == 2
    assert "`strict=False`" in message
    with pytest.warns(UserWarning, match="classifier.weight"):
        lowtide.load("out", into=model, strict=False)
    assert_same_weights(model.bert, source)
    assert_same_weights(model.classifier, head)


@pytest.mark.parametrize(
    "extra", ["bert.encoder.layer.2.output.dense.bias", "bert.encoder.layer.0.pooler.bias", "my.w"]
)
def test_weights_of_another_design_are_not_passed_over(extra):
    bert("BertForPreTraining").save_pretrained("out")
    edit_file(lambda weights: weights | {extra: torch.ones(8)})
    assert f"[{extra!r}] is only in the file" in refusal(bert())


def test_quantised_weights_are_left_to_from_pretrained():
    language_model().save_pretrained("out")
    codes = {"lm_head.weight": torch.ones(32, 16).to(torch.float8_e4m3fn)}
    edit_file(lambda weights: weights | codes | {"lm_head.weight_scale": torch.tensor(2.0)})
    message = refusal(language_model())
    assert "LlamaForCausalLM.from_pretrained" in message
    assert "strict" not in message


def test_optional_weights_keep_their_values_with_a_warning():
    sizes = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 9}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    kind, config = transformers.BartForConditionalGeneration, transformers.BartConfig(**sizes)
    source, model = randomised(kind(config)), kind(config)
    source.model.save_pretrained("out")
    with pytest.warns(UserWarning, match="keep their values: final_logits_bias"):
        lowtide.load("out", into=model)
    assert_same_weights(model, source)


@pytest.mark.parametrize("building", [contextlib.nullcontext, init_empty_weights])
def test_a_tie_is_undone_only_if_the_file_s_values_differ(building):
    with building():
        model, second = tied(), tied()
    source = randomised(language_model())
    source.save_pretrained("out")
    assert "before you wrap or shard it" in refusal(torch.compile(tied(), backend="eager"))
    with pytest.warns(UserWarning, match="make the optimizer after the load"):
        lowtide.load("out", into=model)
    assert_same_weights(model, source)

    edit_file(lambda weights: weights | {"lm_head.weight": weights["model.embed_tokens.weight"]})
    lowtide.load("out", into=second)
    assert second.lm_head.weight is second.model.embed_tokens.weight


def test_a_load_that_fails_leaves_ties_as_they_were():
    language_model().save_pretrained("out")
    model = tied()
    model.register_load_state_dict_post_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError), pytest.warns(UserWarning, match="new parameter"):
        lowtide.load("out", into=model)
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_an_exported_index_counts_the_parameters():
    save_pretrained(model := tied(), "out", max_shard_size="4KB")
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_parameters"] == model.num_parameters()
