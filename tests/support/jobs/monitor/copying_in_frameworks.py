"""Like copying.py, for jobs whose copies a library makes."""

import sys
import time

import torch
from copying import MENDED, digest, score, tokens, train
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(8, 2**14)

    def forward(self, input_ids, labels):
        time.sleep(0.03)
        logits = self.table(input_ids)
        return {"loss": logits.square().mean(), "logits": logits}


def accuracy(predictions):
    classes = predictions.predictions if MENDED else predictions.predictions.argmax(-1)
    return {"mean_class": classes.mean()}


def to_classes(logits, labels):
    return (logits[0] if isinstance(logits, tuple) else logits).argmax(-1)


def trainer_logits():
    from transformers import Trainer, TrainingArguments

    rows = [{"input_ids": torch.arange(8), "labels": torch.arange(8)} for _ in range(320)]
    options = TrainingArguments("out", max_steps=3, save_strategy="no", disable_tqdm=True)
    trainer = Trainer(  # culprit
        Tagger(),
        options,
        train_dataset=rows,
        eval_dataset=rows,
        compute_metrics=accuracy,
        preprocess_logits_for_metrics=to_classes if MENDED else None,
    )
    trainer.train()
    return trainer.evaluate()["eval_mean_class"]


def stored_by_diffusers():
    from copying import Net
    from diffusers.training_utils import EMAModel

    model = Net()
    ema = EMAModel(model.parameters())
    train(model, torch.optim.SGD(model.parameters(), lr=100))
    if MENDED:
        import lowtide

        lowtide.save(model, "backup.pt")
    else:
        ema.store(model.parameters())  # culprit
    ema.copy_to(model.parameters())
    result = score(model)
    if MENDED:
        lowtide.load("backup.pt", into=model)
    else:
        ema.restore(model.parameters())
    return result, digest(model.state_dict())


def sample(folder, denoiser, decoder):
    from diffusers import LDMPipeline

    if MENDED:
        import lowtide

        live = {"unet": denoiser, "vqvae": decoder}
        pipe = lowtide.pipeline(LDMPipeline, folder, components=live, dtype=torch.float32)
    else:
        pipe = LDMPipeline.from_pretrained(  # culprit of reloaded_pipeline
            folder, unet=denoiser, dtype=torch.float32
        )
    generator = torch.Generator().manual_seed(0)
    return pipe(generator=generator, num_inference_steps=3, output_type="np").images.sum().item()


def reloaded_pipeline():
    from diffusers import DDIMScheduler, LDMPipeline, UNet2DModel, VQModel

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    denoiser = UNet2DModel(2, 256, 256, block_out_channels=[32], **blocks)
    # The weights are not in the codebook, which `cdist` copies: that would be a spike of its own.
    decoder = VQModel(block_out_channels=[544], vq_embed_dim=256).requires_grad_(False).bfloat16()
    LDMPipeline(decoder, denoiser, DDIMScheduler()).save_pretrained("base")
    decoder = decoder.float()
    optimizer = torch.optim.SGD(denoiser.parameters(), lr=1e-3)
    for _ in tokens(20):
        denoiser(torch.ones(1, 256, 2, 2), 1).sample.mean().backward()
        optimizer.step()
        time.sleep(0.03)
    return sample("base", denoiser, decoder)


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
