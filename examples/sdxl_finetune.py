"""Fine-tunes an SDXL-shaped UNet with an EMA on the CPU: backup, resume and export.

The weights are small and random, so it needs no download: python examples/sdxl_finetune.py
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import lowtide
import torch


def make_state(width: int = 32, depth: int = 1) -> dict[str, Any]:
    """SDXL has a width of 320 and a depth of 10."""
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(width, 2 * width, 4 * width),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        transformer_layers_per_block=(1, 2, depth),
        attention_head_dim=(1, 2, 4),
        cross_attention_dim=64,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=6 * 8 + 16,
    )
    optimizer = torch.optim.AdamW(unet.parameters(), lr=1e-4)
    return {"unet": unet, "optimizer": optimizer, "ema": lowtide.EMA(unet, device="cpu")}


def train_step(state: dict[str, Any]) -> None:
    noise = torch.randn(1, 4, 8, 8)
    extras = {"text_embeds": torch.randn(1, 16), "time_ids": torch.zeros(1, 6)}
    guess = state["unet"](noise, 500, torch.randn(1, 4, 64), added_cond_kwargs=extras).sample
    (guess - noise).square().mean().backward()
    state["optimizer"].step()
    state["optimizer"].zero_grad()
    state["ema"].update()


def with_fused_attention(weights: dict[str, Any], join: Callable[..., Any]) -> dict[str, Any]:
    """Single-file formats keep q, k and v in one tensor."""
    fused = dict(weights)
    for name in weights:
        if name.endswith("attn1.to_q.weight"):
            parts = [fused.pop(name.replace("to_q", part)) for part in ("to_q", "to_k", "to_v")]
            fused[name.replace("to_q", "to_qkv")] = join(parts)
    return fused


def export(ema: lowtide.EMA, path: Path) -> str:
    weights = with_fused_attention(ema.weights(), lowtide.concat)
    digest = lowtide.sha256(weights, dtype=torch.bfloat16)
    lowtide.save(weights, path, dtype=torch.bfloat16, metadata={"modelspec.hash_sha256": digest})
    return digest


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = lowtide.Checkpoints(folder)
        for last_step in (2, 4):  # as if the job had been started twice
            state = make_state()
            done = checkpoints.resume(state) or 0
            for _ in range(done, last_step):
                train_step(state)
            print(f"trained from step {done}: {checkpoints.save(last_step, state).name}")
        print("exported", export(state["ema"], Path(folder, "ema.safetensors")))


if __name__ == "__main__":
    main()
