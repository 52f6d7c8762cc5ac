"""A small training job with a common mistake: it keeps each step's features for a later plot."""

import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 12


def loader(size: int) -> DataLoader:
    images = torch.randn(size, 3, 32, 32)
    labels = (images.mean(dim=(1, 2, 3)) > 0).long()
    return DataLoader(TensorDataset(images, labels), batch_size=32, num_workers=2)


def main() -> None:
    torch.manual_seed(0)
    train, validation = loader(512), loader(128)
    body = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU())
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))
    model = nn.Sequential(body, head)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    history = []

    with tempfile.TemporaryDirectory() as folder:
        for epoch in range(1, EPOCHS + 1):
            for images, labels in train:
                features = body(images)
                loss = nn.functional.cross_entropy(head(features), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                history.append(features.detach())  # the leak: 2 MiB a step, 32 MiB an epoch
            with torch.no_grad():
                correct = sum((model(x).argmax(1) == y).sum().item() for x, y in validation)
            torch.save(model.state_dict(), Path(folder, "last.pt"))
            print(f"epoch {epoch}: accuracy {correct / len(validation.dataset):.0%}")


if __name__ == "__main__":
    main()
