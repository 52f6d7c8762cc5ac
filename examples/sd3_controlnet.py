"""Trains an SD3 ControlNet, and validates it on the live weights.

The weights are small and random, so it needs no download: python examples/sd3_controlnet.py
"""

import tempfile
from pathlib import Path
from typing import Any

import diffusers
import lowtide
import torch

Pipeline = diffusers.StableDiffusion3ControlNetPipeline
# The prompts are embedded already, so no text encoder is needed.
NO_TEXT = {f"{part}{n}": None for part in ("text_encoder", "tokenizer") for n in ("", "_2", "_3")}


def write_base_model(folder: Path, heads: int = 2, layers: int = 2) -> None:
    """Writes a small random model, in place of a download."""
    torch.manual_seed(0)
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=4,
        out_channels=4,
        num_layers=layers,
        num_attention_heads=heads,
        caption_projection_dim=64 * heads,
        joint_attention_dim=32,
        pooled_projection_dim=32,
        pos_embed_max_size=8,
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(32, 32),
        shift_factor=0.06,
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    pipe = diffusers.StableDiffusion3Pipeline(transformer, scheduler, vae, **NO_TEXT)
    pipe.to(torch.bfloat16).save_pretrained(folder)


class Trainer:
    """An fp32 ControlNet beside frozen bf16 weights."""

    def __init__(self, base: Path) -> None:
        self.base = base
        self.transformer = self.frozen(diffusers.SD3Transformer2DModel, "transformer")
        self.vae = self.frozen(diffusers.AutoencoderKL, "vae")
        self.controlnet = diffusers.SD3ControlNetModel.from_transformer(
            self.transformer,
            num_layers=self.transformer.config.num_layers // 2,
            num_extra_conditioning_channels=0,
        )
        self.optimizer = torch.optim.AdamW(self.controlnet.parameters(), lr=1e-3)
        self.prompt = torch.randn(1, 4, 32, dtype=torch.bfloat16)
        self.pooled = torch.randn(1, 32, dtype=torch.bfloat16)
        self.condition = torch.rand(1, 3, 16, 16)

    def frozen(self, cls: Any, name: str) -> Any:
        module = cls.from_pretrained(self.base / name, torch_dtype=torch.bfloat16)
        return module.requires_grad_(False)

    def encode(self, images: torch.Tensor) -> torch.Tensor:
        latents = self.vae.encode(images.bfloat16()).latent_dist.sample()
        return (latents - self.vae.config.shift_factor) * self.vae.config.scaling_factor

    def prepare_condition(self) -> torch.Tensor:
        return self.condition * 2 - 1  # as the pipeline does; watch_inputs warns without it

    def step(self) -> float:
        latents = self.encode(torch.rand(1, 3, 16, 16) * 2 - 1)
        condition = self.encode(self.prepare_condition())
        noise, time = torch.randn_like(latents), torch.rand(1)
        inputs = {
            "hidden_states": latents.lerp(noise, time.item()),
            "timestep": 1000 * time,
            "encoder_hidden_states": self.prompt,
            "pooled_projections": self.pooled,
            "return_dict": False,
        }
        with torch.autocast("cpu", torch.bfloat16):
            (residuals,) = self.controlnet(controlnet_cond=condition, **inputs)
            (flow,) = self.transformer(block_controlnet_hidden_states=residuals, **inputs)
        loss = (flow.float() - (noise - latents)).square().mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def live_pipeline(self) -> Any:
        live = {"transformer": self.transformer, "vae": self.vae, "controlnet": self.controlnet}
        return lowtide.pipeline(Pipeline, self.base, components={**live, **NO_TEXT})

    def generate(self, pipe: Any) -> torch.Tensor:
        torch.manual_seed(0)  # harmless inside lowtide.validation
        return pipe(
            prompt_embeds=self.prompt,
            pooled_prompt_embeds=self.pooled,
            control_image=self.condition[0].permute(1, 2, 0).numpy(),
            num_inference_steps=2,
            guidance_scale=1.0,
            output_type="pt",
        ).images

    def validate(self) -> torch.Tensor:
        with lowtide.validation(self.controlnet):
            return self.generate(self.live_pipeline())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_base_model(Path(folder))
        trainer = Trainer(Path(folder))
        lowtide.watch_inputs(trainer.vae)
        for step in range(1, 7):
            print(f"step {step}: loss {trainer.step():.3f}")
            if step % 3 == 0:
                print(f"validation image of mean {trainer.validate().float().mean():.3f}")


if __name__ == "__main__":
    main()
