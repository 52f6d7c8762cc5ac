"""Lightning: a sanity check, validations inside the epoch, a closure, and `ckpt_path`."""

import lightning
import torch
import true_counts
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))

    def training_step(self, batch):
        return self.layers(batch).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.layers(batch).square().mean(), batch_size=len(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]

    def on_train_epoch_start(self):
        true_counts.note("epoch")

    def on_validation_start(self):
        true_counts.note("validation")

    def on_after_backward(self):
        true_counts.note_step()

    def on_save_checkpoint(self, checkpoint):
        true_counts.note("save")

    def on_load_checkpoint(self, checkpoint):
        true_counts.note("load")


def fit(epochs, ckpt_path=None, **options):
    model = Regressor()
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        accumulate_grad_batches=2,
        callbacks=[ModelCheckpoint("out", monitor="loss", save_last=True)],
        logger=False,
        enable_progress_bar=False,
        **options,
    )
    with true_counts.reloading_if_stopped(lambda: (model, trainer.optimizers[0])):
        trainer.fit(model, training, validation, ckpt_path=ckpt_path)
    return trainer


lightning.seed_everything(0)
training = DataLoader(torch.randn(32, 4), 4, shuffle=True)
validation = DataLoader(torch.randn(12, 4), 4)
fit(true_counts.FOREVER if true_counts.RESCUED_TO else 2, val_check_interval=0.5).save_checkpoint(
    "two.ckpt"
)
resumed = fit(4, "two.ckpt", limit_val_batches=1)
resumed.validate(dataloaders=validation, ckpt_path="best", verbose=False)
true_counts.write(resumed.lightning_module)
