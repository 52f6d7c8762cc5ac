"""The function that resumes also trains, so the loaded weights stay in a local to the end.

https://github.com/huggingface/transformers/pull/12718
"""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv


class Trainer:
    def __init__(self) -> None:
        rows = torch.rand(240_000, 256)
        table = nn.Embedding.from_pretrained(rows, freeze=False, sparse=True)
        self.model = nn.Sequential(table, nn.Linear(256, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.001)

    def train(self, resume_from: str) -> None:
        weights = torch.load(resume_from, map_location="cpu")  # culprit
        self.model.load_state_dict(weights)
        if MENDED:
            del weights
        moments = torch.ones(240_000, 256)  # stands in for the optimizer's state
        for _ in range(5):
            for ids in DataLoader(torch.randint(len(moments), (80,)), batch_size=4):
                self.optimizer.zero_grad()
                self.model(ids).mean().backward()
                self.optimizer.step()
                time.sleep(0.1)


trainer = Trainer()
torch.save(trainer.model.state_dict(), "earlier.pt")
trainer.train("earlier.pt")
print("wasted bytes:", sum(weight.nbytes for weight in trainer.model.parameters()))
