"""Lightning with `ckpt_path="last"`, and callbacks that need every validation."""

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from support.jobs.rescued.mishaps import passing
from torch import nn
from torch.utils.data import DataLoader


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))

    def training_step(self, batch):
        passing("forward")
        return self.layers(batch).square().mean()

    def validation_step(self, batch):
        passing("validation")
        self.log("loss", self.layers(batch).square().mean(), batch_size=len(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]


def train(folder="out"):
    lightning.seed_everything(0)
    training = DataLoader(torch.randn(48, 4), 4, shuffle=True)
    validation = DataLoader(torch.randn(32, 4), 4, generator=torch.Generator())
    model = Regressor()
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        accumulate_grad_batches=2,
        num_sanity_val_steps=0,
        callbacks=[
            ModelCheckpoint(folder, monitor="loss", save_last="link"),
            EarlyStopping("loss"),
        ],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, training, validation, ckpt_path="last")
    counts = trainer.global_step, trainer.optimizers[0].param_groups[0]["lr"]
    return [torch.tensor(counts), *model.parameters()]


if __name__ == "__main__":
    torch.save(train(), "weights.pt")
