"""A loop in the style of accelerate's examples, which writes its own file beside each state."""

import json
import os
import shutil
import sys
from pathlib import Path

import accelerate
import torch
from support.jobs.rescued.mishaps import passing
from torch import nn


def train(folder="out", *, is_automatic=False, every=1000):
    project = accelerate.utils.ProjectConfiguration(
        folder, automatic_checkpoint_naming=is_automatic
    )
    accelerator = accelerate.Accelerator(
        cpu=True, gradient_accumulation_steps=2, project_config=project
    )
    accelerate.utils.set_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    # With a generator of its own, a new pass over the loader draws nothing from dropout's.
    loader = torch.utils.data.DataLoader(torch.randn(96, 4), 4, generator=torch.Generator())
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    done = 0
    if saved := sorted(Path(folder).rglob("progress.json"), key=os.path.getmtime):
        accelerator.load_state(None if is_automatic else saved[-1].parent)
        done = json.loads(saved[-1].read_text())["done"]
    first_epoch, skipped = divmod(2 * done, len(loader))
    for epoch in range(first_epoch, 3):
        for batch in accelerator.skip_first_batches(loader, skipped * (epoch == first_epoch)):
            with accelerator.accumulate(model):
                loss = model(batch).square().mean()
                passing("forward")
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                if (done + 1) % every == 0:
                    for old in Path(folder).glob("step_*"):
                        shutil.rmtree(old)
                    name = f"step_{done + 1}"
                    if folder is not None:
                        name = os.path.join(folder, name)
                    path = accelerator.save_state(name)
                    if accelerator.is_main_process:
                        with open(os.path.join(path, "progress.json"), "w") as file:
                            json.dump({"done": done + 1}, file)
                done += 1
    return list(model.parameters())


if __name__ == "__main__":
    torch.save(train(is_automatic="automatic" in sys.argv, every=4), "weights.pt")
