"""A cache of featurized molecules, meant for training's repeats, fills up during screening.

https://github.com/chemprop/chemprop/issues/32
"""

import sys
import time

import torch
from torch import nn

MENDED = "--mended" in sys.argv


class Molecule:
    def __init__(self, name: str) -> None:
        atoms = 20 + len(name) % 7
        self.atoms = [[0.0] * 133 for _ in range(atoms)]
        self.bonds = [[0.0] * 147 for _ in range(2 * atoms)]


FEATURIZED: dict[str, Molecule] = {}


def featurize(name: str, *, cache: bool) -> Molecule:
    molecule = FEATURIZED.get(name) or Molecule(name)
    if cache:
        FEATURIZED[name] = molecule  # culprit
    return molecule


def screen(model: nn.Module, names: list[str]) -> list[float]:
    molecules = [featurize(name, cache=not MENDED) for name in names]
    with torch.inference_mode():
        return model(torch.tensor([m.atoms[0] for m in molecules])).flatten().tolist()


model, best = nn.Linear(133, 1).eval(), float("-inf")
for batch in range(110):
    best = max(best, *screen(model, [f"C{batch}N{i}" for i in range(32)]))
    time.sleep(0.09)
rows = (row for molecule in FEATURIZED.values() for row in molecule.atoms + molecule.bonds)
print("wasted bytes:", sum(map(sys.getsizeof, rows)))
