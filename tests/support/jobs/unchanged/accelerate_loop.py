"""A loop for `accelerate launch`, on any number of processes. Only the last one leaks."""

import os

import accelerate
import torch
import true_counts
from support.gloo import exit_rank
from torch import nn
from torch.utils.data import DataLoader

# As for a stream: the first rank reads every batch, and sends the others theirs.
reading = accelerate.DataLoaderConfiguration(dispatch_batches=os.environ.get("READER") == "first")
accelerator = accelerate.Accelerator(
    cpu=True, gradient_accumulation_steps=3, dataloader_config=reading
)
accelerate.utils.set_seed(0)
bare = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
optimizer = torch.optim.AdamW(bare.parameters())
model, optimizer, scheduler, training, validation = accelerator.prepare(
    bare,
    optimizer,
    torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.9),
    DataLoader(torch.randn(56, 4), 4, shuffle=True),
    DataLoader(torch.randn(8, 4), 4),
)


def train(batches):
    true_counts.note("epoch")
    model.train()
    for batch in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(batch).square().mean())
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        true_counts.note_step(leaks=accelerator.is_last_process)


def validate():
    true_counts.note("validation")
    model.eval()
    for batch in validation:
        with torch.no_grad():
            accelerator.gather_for_metrics(model(batch))


with true_counts.reloading_if_stopped(lambda: (bare, optimizer), accelerator.process_index):
    for epoch in range(true_counts.FOREVER if true_counts.RESCUED_TO else 3):
        train(training)
        validate()
        accelerator.save_state(f"out/epoch-{epoch}")
        true_counts.note("save")
accelerator.wait_for_everyone()
accelerator.load_state("out/epoch-1")
true_counts.note("load")
train(accelerator.skip_first_batches(training, 2))
validate()
true_counts.write(bare, accelerator.process_index)
accelerator.end_training()
exit_rank()
