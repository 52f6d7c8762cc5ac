"""Transcription is fine on short clips, but attention over one long recording is quadratic.

https://github.com/jonatasgrosman/huggingsound/issues/13
"""

import sys
import time

import torch
from torch import Tensor, nn

MENDED = "--mended" in sys.argv


class Recognizer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.letters = nn.Linear(8, 8), nn.Linear(8, 32)

    def forward(self, frames: Tensor) -> Tensor:
        x = self.project(frames)
        scores = x @ x.mT  # culprit
        weights = scores.softmax(-1)  # culprit
        time.sleep(frames.shape[1] / 5000)
        return self.letters(weights @ x)


@torch.no_grad()
def transcribe(model: nn.Module, recording: Tensor) -> Tensor:
    pieces = recording.split(1000, dim=1) if MENDED else [recording]
    return torch.cat([model(piece).argmax(-1) for piece in pieces], dim=1)  # culprit


def main() -> None:
    model = Recognizer().eval()
    for clip in range(70):
        frames = 8000 if clip == 45 else 500 + 7 * (clip % 30)
        transcribe(model, torch.rand(1, frames, 8))
    print("wasted bytes:", 2 * 8000 * 8000 * 4)


main()
