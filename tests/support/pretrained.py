"""Edits what `save_pretrained` wrote to "out", and checks what is loaded from there."""

import copy

import lowtide
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}


def vit():
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SIZES)
    return transformers.ViTForImageClassification(config)


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def edit_file(change, name="out/model.safetensors"):
    weights = {key: tensor.clone() for key, tensor in change(load_file(name)).items()}
    save_file(weights, name, {"format": "pt"})


def rename_in_file(replacements, name="out/model.safetensors"):
    def renamed(key):
        for old, new in replacements.items():
            key = key.replace(old, new)
        return key

    edit_file(lambda weights: {renamed(key): t for key, t in weights.items()}, name)


def refusal(model):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(lowtide.MismatchError, match="nothing was changed") as error:
        lowtide.load("out", into=model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    return str(error.value)
