"""In the shape of diffusers' examples: a frozen VAE, an EMA, and a pipeline as the validation."""

import accelerate
import diffusers
import torch
import true_counts
from diffusers.training_utils import EMAModel
from torch.utils.data import DataLoader


def write_base():
    unet = diffusers.UNet2DModel(
        sample_size=4,
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=4,
    )
    vqvae = diffusers.VQModel(block_out_channels=(8,), norm_num_groups=4)
    diffusers.LDMPipeline(vqvae, unet, diffusers.DDIMScheduler()).save_pretrained("base")
    true_counts.note("save")


def save_models(models, weights, folder):
    ema.save_pretrained(f"{folder}/unet_ema")
    models[0].save_pretrained(f"{folder}/unet")
    weights.clear()


def load_models(models, folder):
    saved = EMAModel.from_pretrained(f"{folder}/unet_ema", diffusers.UNet2DModel)
    ema.load_state_dict(saved.state_dict())
    saved = diffusers.UNet2DModel.from_pretrained(folder, subfolder="unet")
    models.pop().load_state_dict(saved.state_dict())


def validate(pipeline):
    true_counts.note("validation")
    pipeline.set_progress_bar_config(disable=True)
    for seed in range(2):
        pipeline(generator=torch.Generator().manual_seed(seed), num_inference_steps=2)


def validate_the_average(make_pipeline):
    ema.store(unet.parameters())
    ema.copy_to(unet.parameters())
    validate(make_pipeline())
    ema.restore(unet.parameters())


def reload_around_the_unet():
    true_counts.note("load")
    return diffusers.LDMPipeline.from_pretrained("base", unet=unet).to(accelerator.device)


def train_epoch():
    true_counts.note("epoch")
    unet.train()
    for images in loader:
        with accelerator.accumulate(unet):
            with torch.no_grad():
                latents = torch.cat([vqvae.encode(half).latents for half in images.chunk(2)])
            noise, times = torch.randn_like(latents), torch.randint(1000, (len(latents),))
            guess = unet(noising.add_noise(latents, noise, times), times).sample
            accelerator.backward((guess - noise).square().mean())
            optimizer.step()
            optimizer.zero_grad()
        ema.step(unet.parameters())
        true_counts.note_step()
        if true_counts.counts["step"] % 6 == 0:
            accelerator.save_state(f"out/checkpoint-{true_counts.counts['step']}")
            true_counts.note("save")
        if true_counts.counts["step"] % 8 == 2:
            validate_the_average(reload_around_the_unet)
    validate_the_average(lambda: diffusers.LDMPipeline(vqvae, unet, noising))


accelerator = accelerate.Accelerator(cpu=True)
accelerator.register_save_state_pre_hook(save_models)
accelerator.register_load_state_pre_hook(load_models)
accelerate.utils.set_seed(0)
write_base()
noising = diffusers.DDIMScheduler.from_pretrained("base", subfolder="scheduler")
vqvae = diffusers.VQModel.from_pretrained("base", subfolder="vqvae").requires_grad_(False)
unet = diffusers.UNet2DModel.from_pretrained("base", subfolder="unet")
true_counts.note("load")
ema = EMAModel(unet.parameters(), model_cls=diffusers.UNet2DModel, model_config=unet.config)
unet, optimizer, loader = accelerator.prepare(
    unet, torch.optim.AdamW(unet.parameters()), DataLoader(torch.randn(16, 3, 4, 4), 4, True)
)

with true_counts.reloading_if_stopped(lambda: (unet, optimizer)):
    for _ in range(true_counts.FOREVER if true_counts.RESCUED_TO else 2):
        train_epoch()
accelerator.load_state("out/checkpoint-6")
true_counts.note("load")
train_epoch()
diffusers.LDMPipeline(vqvae, unet, noising).save_pretrained("out")
true_counts.note("save")
final = diffusers.LDMPipeline.from_pretrained("out")
true_counts.note("load")
validate(final)
true_counts.write(final.unet)
