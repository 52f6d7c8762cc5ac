"""Tiny models of each framework, and the samples of the manual."""

import json
import os
import re
import tempfile
from pathlib import Path

from support.harness import ROOT


def run_sample(heading):
    """Runs the code under a heading of docs/reference/frameworks.md, and returns its names."""
    exec("".join(_blocks_under(heading)), names := {})
    return names


def run_sample_on(heading, **names):
    """The same, with a job's own objects in place of those that the first block makes."""
    _set_up, code = _blocks_under(heading)
    exec(code, names)
    return names


def _blocks_under(heading):
    """By pattern, since the environment with the oldest frameworks has no Markdown parser."""
    page = (ROOT / "docs/reference/frameworks.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```python\n(.*?)```", section, re.DOTALL)


def language_model(kind="llama", width=16, layers=2, **settings):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": 32}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **{**sizes, **settings}))


def unet(width=8, layers=1):
    from diffusers import UNet2DConditionModel

    return UNet2DConditionModel(
        block_out_channels=(width, width),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=layers,
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
    )


def diffusion_pipeline(width=8, layers=1):
    from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>"]
    with tempfile.TemporaryDirectory() as folder:  # transformers 4 takes only files
        Path(folder, "vocab.json").write_text(json.dumps({w: n for n, w in enumerate(words)}))
        Path(folder, "merges.txt").write_text("#version: 0.2\n")
        tokenizer = CLIPTokenizer.from_pretrained(folder)
    return StableDiffusionPipeline(
        vae=AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        text_encoder=CLIPTextModel(CLIPTextConfig(num_hidden_layers=1, vocab_size=3, **sizes)),
        tokenizer=tokenizer,
        unet=unet(width, layers),
        scheduler=DDIMScheduler(clip_sample=False, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def call_as_rank(rank, work):
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    return work(rank)


def contents_of(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
