"""An EMA follows what PEFT and transformers do to a model."""

import copy

import diffusers
import lowtide
import peft
import pytest
import torch
from support.frameworks import language_model
from support.tensors import assert_same


@pytest.fixture
def model():
    torch.manual_seed(0)
    return language_model(layers=1, vocab_size=40)


def train(model, ema, expected):
    """Keeps `expected`, a plain average of every weight, by the weight's object."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for weight in model.parameters():
        expected.setdefault(weight, weight.detach().clone())
    for _ in range(2):
        tokens = torch.randint(40, (2, 8))
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ema.update()
        for weight, average in expected.items():
            average.lerp_(weight.detach(), 0.5)


def test_lora_is_added_and_merged(model):
    def check():
        averages = {name: expected[weight] for name, weight in model.named_parameters()}
        torch.testing.assert_close(dict(ema.weights()), averages)

    ema, expected = lowtide.EMA(model, decay=0.5), {}
    train(model, ema, expected)
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"]))
    train(adapted, ema, expected)
    check()
    adapted.merge_and_unload().requires_grad_(True)
    train(model, ema, expected)
    check()


def test_a_larger_vocabulary_keeps_the_old_tokens_averages(model):
    ema = lowtide.EMA(model, decay=0.5)
    train(model, ema, {})
    before = copy.deepcopy(ema.weights())
    model.resize_token_embeddings(48, mean_resizing=False)
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        assert_same(ema.weights()[name], torch.cat([before[name], model.state_dict()[name][40:]]))


def test_save_pretrained_inside_a_validation_must_be_an_export(model):
    ema = lowtide.EMA(model, decay=0.5)
    train(model, ema, {})
    with lowtide.validation(ema=ema), pytest.raises(lowtide.Error, match="export=True"):
        model.save_pretrained("refused")
    with lowtide.validation(ema=ema, export=True):
        model.save_pretrained("averages")
    assert_same(type(model).from_pretrained("averages").state_dict(), ema.weights())


def test_generating_and_switching_adapters_work_while_swapped(model):
    def generate(generator):
        return generator.generate(input_ids=torch.ones(1, 3, dtype=torch.long), max_new_tokens=4)

    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"]))
    ema, plain = lowtide.EMA(adapted, decay=0.5), copy.deepcopy(adapted)
    train(adapted, ema, {})
    plain.load_state_dict(ema.weights())
    with lowtide.validation(ema=ema):
        with adapted.disable_adapter():
            assert (adapted.dtype, adapted.device.type) == (torch.float32, "cpu")
        adapted.set_adapter("default")
        assert_same(generate(adapted), generate(plain))
        with pytest.raises(lowtide.Error, match="export=True"):
            adapted.save_pretrained("refused")


def test_diffusers_may_read_the_names_of_swapped_weights_to_scale_a_lora():
    blocks = {
        "down_block_types": ["CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D"],
    }
    unet = diffusers.UNet2DConditionModel(block_out_channels=[32], cross_attention_dim=8, **blocks)
    unet.add_adapter(peft.LoraConfig(target_modules=["to_q"]))
    layer = unet.mid_block.attentions[0].transformer_blocks[0].attn1.to_q
    with lowtide.validation(ema=lowtide.EMA(unet)):
        unet.set_adapters("default", {"mid": 0.5})
        assert layer.scaling == {"default": 0.5}
