"""Jobs with nothing wrong in their memory, offline and on small random weights."""

import os
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils.data import DataLoader, StackDataset, TensorDataset


def transformers(folder):
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    def sentences(count):
        tokens = torch.randint(1000, (count, 32))
        return StackDataset(input_ids=tokens, labels=tokens[:, 0] % 2)

    def accuracy(outputs):
        return {"accuracy": (outputs.predictions.argmax(1) == outputs.label_ids).mean()}

    config = BertConfig(
        vocab_size=1000,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    arguments = TrainingArguments(
        folder,
        num_train_epochs=8,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=2,
        load_best_model_at_end=True,
        dataloader_num_workers=2,
        use_cpu=True,
        disable_tqdm=True,
    )
    Trainer(
        BertForSequenceClassification(config),
        arguments,
        train_dataset=sentences(128),
        eval_dataset=sentences(64),
        compute_metrics=accuracy,
    ).train()


def diffusers(folder):
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
    from diffusers.training_utils import EMAModel

    unet = UNet2DModel(
        sample_size=16,
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("DownBlock2D",) * 2,
        up_block_types=("UpBlock2D",) * 2,
    )
    scheduler = DDPMScheduler()
    optimizer = torch.optim.AdamW(unet.parameters(), lr=1e-4)
    ema = EMAModel(unet.parameters())
    loader = DataLoader(torch.rand(24, 3, 16, 16) * 2 - 1, 4, shuffle=True, num_workers=2)

    for _ in range(8):
        for images in loader:
            noise, times = torch.randn_like(images), torch.randint(1000, (len(images),))
            guess = unet(scheduler.add_noise(images, noise, times), times).sample
            (guess - noise).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            ema.step(unet.parameters())
        ema.store(unet.parameters())
        ema.copy_to(unet.parameters())
        pipeline = DDPMPipeline(unet, DDPMScheduler())
        pipeline(num_inference_steps=4, output_type="np")
        pipeline.save_pretrained(folder)
        ema.restore(unet.parameters())


def failing(folder):
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 4))
    optimizer = torch.optim.Adam(model.parameters())
    loader = DataLoader(TensorDataset(torch.randn(4096, 256), torch.randint(4, (4096,))), 32)
    for _ in range(6):
        for inputs, labels in loader:
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.save(model.state_dict(), folder / "last.pt")
    model(torch.randn(1, 255))  # raises a RuntimeError, as running out of memory would


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        globals()[sys.argv[1]](Path(folder))
