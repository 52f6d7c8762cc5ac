"""What the error says when names differ. Each way that it gives is followed."""

import re

import lowtide
import pytest
import torch
from support.tensors import assert_same
from torch import nn


def tied_model():
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(40)))
    model[-1].weight = model[0].weight
    return model


def error_of(model):
    with pytest.raises(lowtide.MismatchError) as error:
        lowtide.load("x.safetensors", into=model)
    return str(error.value)


@pytest.mark.parametrize(
    ("here", "in_file", "said"),
    [
        ("", "module", "no prefix here, but the prefix 'module.' in the file"),
        ("net", "", "the prefix 'net.' here, but no prefix in the file"),
        ("net", "ema", "the prefix 'net.' here, but the prefix 'ema.' in the file"),
    ],
)
def test_a_prefix_is_named_with_both_sides_and_a_way_to_load(here, in_file, said):
    def under(prefix, model):
        return nn.ModuleDict({prefix: model}) if prefix else model

    source, target = tied_model(), tied_model()
    weights = under(in_file, source).state_dict()
    del weights[f"{in_file}.39.weight".lstrip(".")]
    lowtide.save(weights, "x.safetensors")
    message = error_of(model := under(here, target))
    assert said in message
    assert message.count("is missing from the file") == message.count("is only in the file") == 20
    assert "and 59 more of state are only in the file" in message
    with pytest.warns(UserWarning, match=said):
        lowtide.load("x.safetensors", into=model, strict=False)
    way = re.search(r"`into=(.*)`", message)[1]
    lowtide.load("x.safetensors", into=eval(way, {"model": model}))
    assert_same(target.state_dict(), source.state_dict())


def test_another_head_is_not_taken_for_a_prefix():
    source = nn.ModuleDict({"body": nn.Linear(2, 2), "classifier": nn.Linear(2, 2)})
    target = nn.ModuleDict({"body": nn.Linear(2, 2), "pooler": nn.Linear(2, 2)})
    lowtide.save(source, "x.safetensors")
    message = error_of(target)
    assert "prefix" not in message
    assert "`strict=False`" in message
    with pytest.warns(UserWarning, match="pooler.weight"):
        lowtide.load("x.safetensors", into=target, strict=False)
    assert torch.equal(target.body.weight, source.body.weight)


def test_many_shapes_hide_no_name_and_get_no_advice_that_would_fail():
    weights = {name: torch.zeros(3) for name in tied_model().state_dict()}
    lowtide.save(weights | {"extra": torch.zeros(1)}, "x.safetensors")
    message = error_of(tied_model())
    assert "['extra'] is only in the file" in message
    assert "has the shape [2, 2] here" in message
    assert "strict" not in message
