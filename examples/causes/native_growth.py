"""Logs its batches to SQLite, whose page cache is allowed to hold the whole database.

The pages come from malloc inside a C library, so no Python object accounts for them. oneDNN's and
cuDNN's caches grow in the same way when input shapes keep changing, but at far more compute.
"""

import contextlib
import sqlite3

from common import image_loader, set_up, sgd, small_model, train_step


def main() -> None:
    options = set_up()
    model = small_model()
    optimizer = sgd(model)
    loader = image_loader(options.steps)
    cache_pages = 500 if options.mended else 1_000_000  # the mistake

    with contextlib.closing(sqlite3.connect("")) as database:  # in a temporary file
        database.execute(f"PRAGMA cache_size = {cache_pages}")
        database.execute("CREATE TABLE steps (loss REAL, images BLOB)")
        for _ in range(options.epochs):
            for images, labels in loader:
                loss = train_step(model, optimizer, images, labels).item()
                database.execute("INSERT INTO steps VALUES (?, ?)", (loss, images.numpy().data))
            database.commit()


if __name__ == "__main__":
    main()
