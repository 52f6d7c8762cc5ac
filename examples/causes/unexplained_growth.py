"""Pipes every batch to a helper program that ranks them, and that holds all its input to do so."""

import subprocess

from common import image_loader, set_up, sgd, small_model, train_step


def main() -> None:
    options = set_up()
    model = small_model()
    optimizer = sgd(model)
    loader = image_loader(options.steps)
    buffer = "8M" if options.mended else "1G"  # the mistake: with less, sort would spill to disk
    command = ["sort", "--numeric-sort", "--stable", f"--buffer-size={buffer}"]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as ranker:
        for _ in range(options.epochs):
            for images, labels in loader:
                loss = train_step(model, optimizer, images, labels).item()
                pixels = images.half().numpy().tobytes().hex()
                ranker.stdin.write(f"{loss:f} {pixels}\n".encode())


if __name__ == "__main__":
    main()
