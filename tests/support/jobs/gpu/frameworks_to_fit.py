"""Each framework's usual GPU job, with a validation and a save, and no word of lowtide."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader


def lora(quantised=False):
    import peft
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=999,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    transformers.LlamaForCausalLM(config).save_pretrained("base")
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "base", device_map={"": 0}, **({"quantization_config": four_bits} if quantised else {})
    )
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    arguments = transformers.TrainingArguments(
        "out",
        fp16=not quantised,
        bf16=quantised,
        optim="paged_adamw_8bit" if quantised else "adamw_torch",
        gradient_checkpointing=True,
        per_device_train_batch_size=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        logging_steps=1,
    )
    masks = torch.arange(128) < torch.arange(121, 129)[:, None]
    data = [
        {"input_ids": m * 7, "labels": m * 107 - 100, "attention_mask": m.long()} for m in masks
    ]
    transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data).train()


def qlora():
    lora(quantised=True)


def diffusion():
    import accelerate
    import diffusers

    accelerator = accelerate.Accelerator(mixed_precision="fp16", gradient_accumulation_steps=2)
    unet = diffusers.UNet2DModel(
        sample_size=32,
        block_out_channels=(32, 64),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    noising = diffusers.DDPMScheduler()
    unet, optimizer, loader = accelerator.prepare(
        unet, torch.optim.AdamW(unet.parameters()), DataLoader(torch.randn(16, 3, 32, 32), 4)
    )
    for _ in range(2):
        for images in loader:
            with accelerator.accumulate(unet):
                noise = torch.randn_like(images)
                times = torch.randint(1000, (len(images),), device=images.device)
                guess = unet(noising.add_noise(images, noise, times), times).sample
                loss = nn.functional.mse_loss(guess.float(), noise)
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            accelerator.log({"loss": accelerator.gather(loss).mean().item()})
        sampling = diffusers.DPMSolverMultistepScheduler.from_config(noising.config)
        pipeline = diffusers.DDPMPipeline(accelerator.unwrap_model(unet), sampling)
        pipeline(num_inference_steps=3).images[0].save("sample.png")
        accelerator.save_state("out")


def lightning_with_timm():
    import lightning
    import timm.data
    import timm.loss
    import timm.optim
    import torchmetrics
    from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = timm.create_model("resnet10t", num_classes=10, drop_path_rate=0.1)
            self.mixup = timm.data.Mixup(num_classes=10)
            self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=10)

        def training_step(self, batch):
            images, targets = self.mixup(*batch)
            return timm.loss.SoftTargetCrossEntropy()(self.model(images), targets)

        def validation_step(self, batch):
            self.log("accuracy", self.accuracy(self.model(batch[0]), batch[1]), prog_bar=True)

        def configure_optimizers(self):
            return timm.optim.create_optimizer_v2(self.model, "lamb", lr=1e-3)

    data = DataLoader([(torch.randn(3, 64, 64), at % 10) for at in range(24)], 8, num_workers=1)
    callbacks = [EarlyStopping("accuracy"), ModelCheckpoint(monitor="accuracy")]
    trainer = lightning.Trainer(max_epochs=2, precision="16-mixed", callbacks=callbacks)
    trainer.fit(Classifier(), data, data)


def detection():
    from support.jobs.tiny_detection import stay_offline, write_dataset

    stay_offline()
    import ultralytics

    write_dataset(images=8, size=64)
    ultralytics.YOLO("yolov8n.yaml").train(
        data="data.yaml", imgsz=64, batch=4, nbs=4, epochs=2, workers=0, plots=False
    )


if __name__ == "__main__":
    globals()[sys.argv[1]]()
