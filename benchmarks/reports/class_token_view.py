"""Feature extraction keeps each batch's class token, a view that pins all the other tokens.

https://github.com/ViCCo-Group/thingsvision/pull/150
"""

import sys
import time

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv


class Extractor:
    def __init__(self) -> None:
        self.backbone = nn.Linear(4, 768).eval()

    def class_token(self, patches: Tensor) -> Tensor:
        token = self.backbone(patches)[:, 0]  # culprit
        return token.clone() if MENDED else token

    @torch.no_grad()
    def extract(self, loader: DataLoader) -> Tensor:
        features = []
        for patches in loader:
            features.append(self.class_token(patches))  # culprit
            time.sleep(0.1)
        print("wasted bytes:", sum(f.untyped_storage().nbytes() - f.nbytes for f in features))
        return torch.cat(features)


print(Extractor().extract(DataLoader(torch.rand(660, 197, 4), batch_size=6)).shape)
