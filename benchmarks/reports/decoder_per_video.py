"""Each worker keeps a decoder for every video that it has touched, in a module's global cache.

https://github.com/huggingface/lerobot/pull/3614
"""

import sys
import time

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

MENDED = "--mended" in sys.argv
STEPS, BATCH, BUFFER_BYTES = 110, 2, 2 * 2**20


class Decoder:
    def __init__(self, path: str) -> None:
        self.buffer = bytearray(path[:1].encode()) * BUFFER_BYTES

    def frame(self) -> Tensor:
        return torch.tensor(list(self.buffer[:16])) / 255


class DecoderCache:
    def __init__(self) -> None:
        self._decoders: dict[str, Decoder] = {}

    def get(self, path: str) -> Decoder:
        if MENDED and len(self._decoders) > 4:
            del self._decoders[next(iter(self._decoders))]
        if path not in self._decoders:
            self._decoders[path] = Decoder(path)  # culprit
        return self._decoders[path]


_shared_cache = DecoderCache()


class Episodes(Dataset):
    def __len__(self) -> int:
        return 8000

    def __getitem__(self, index: int) -> Tensor:
        return _shared_cache.get(f"episode_{index}.mp4").frame()


def main() -> None:
    policy = nn.Linear(16, 6)
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)
    batches = iter(DataLoader(Episodes(), BATCH, shuffle=True, num_workers=2))
    for _ in range(STEPS):
        optimizer.zero_grad()
        policy(next(batches)).square().mean().backward()
        optimizer.step()
        time.sleep(0.1)
    print("wasted bytes:", STEPS * BATCH * BUFFER_BYTES)


if __name__ == "__main__":
    main()
