"""Embeds its prompts once and deletes the encoders, but a list still holds them."""

import torch
from common import SIDE, LargeModel, image_loader, set_up, sgd, small_model, train_step


def main() -> None:
    options = set_up()
    encoder_one, encoder_two = LargeModel(mib=48), LargeModel(mib=160)
    text_encoders = [encoder_one, encoder_two]
    with torch.no_grad():
        prompt = torch.rand(1, 1, 1, SIDE)
        condition = sum(encoder(prompt).mean() for encoder in text_encoders)
    del encoder_one, encoder_two  # the mistake: these were not the only references
    if options.mended:
        del text_encoders

    model = small_model()
    optimizer = sgd(model)
    loader = image_loader(options.steps)
    for _ in range(options.epochs):
        for images, labels in loader:
            train_step(model, optimizer, images.add_(condition), labels)


if __name__ == "__main__":
    main()
