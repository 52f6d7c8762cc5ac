"""Jobs that call no `backward`, named by the first argument. Most import no torch."""

import concurrent.futures
import ctypes
import multiprocessing
import sys
import threading
import time

MiB = 2**20
ROUNDS = range(60)


def page():
    time.sleep(0.1)
    return b"x" * (4 * MiB)


def keeps_pages():
    pages = []
    for _ in ROUNDS:
        pages.append(page())


def keeps_pages_in_a_thread():
    thread = threading.Thread(target=keeps_pages)
    thread.start()
    thread.join()


def keeps_pages_in_a_child():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(keeps_pages).result()


class Document:
    def __init__(self):
        self.text = page()
        self.itself = self


def leaves_cycles():
    for _ in range(110):
        Document()


def leaks_natively():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(110):
        ctypes.memset(libc.malloc(4 * MiB), 1, 4 * MiB)
        time.sleep(0.1)


def reads_its_data_and_works():
    data = [b"x" * (4 * MiB) for _ in ROUNDS]
    for _ in data:
        page()


def imports_slowly():
    import slow_library  # noqa: F401

    time.sleep(0.5)


def keeps_outputs_of_a_loader():
    import torch

    model = torch.nn.Conv2d(1, 64, 1).eval()
    outputs = []
    with torch.no_grad():
        for batch in torch.utils.data.DataLoader(torch.ones(len(ROUNDS), 1, 128, 128)):
            outputs.append(model(batch))
            time.sleep(0.1)


def builds_a_model_slowly():
    import torch

    class Layer(torch.nn.Linear):
        def reset_parameters(self):
            torch.nn.init.zeros_(self.weight)
            self.bias.data.copy_(torch.zeros(1024))
            time.sleep(0.1)

    model = torch.nn.Sequential(*[Layer(1024, 1024) for _ in ROUNDS])
    with torch.no_grad():
        model(torch.ones(1024))


def concatenates():
    import numpy as np

    parts = [np.ones(4 * MiB, np.uint8) for _ in range(50)]
    whole = np.concatenate(parts)  # culprit: concatenates
    time.sleep(30)
    return whole


def gathers_and_concatenates():
    import numpy as np

    parts = []
    for _ in ROUNDS:
        parts.append(np.frombuffer(page(), np.uint8))
    whole = np.concatenate(parts)  # culprit: gathers_and_concatenates
    time.sleep(30)
    return whole


def asks_for_too_much():
    import numpy as np

    vectors = np.ones((2**24, 4), np.uint8)
    return np.zeros((len(vectors), len(vectors)), dtype=np.uint8)  # culprit: asks_for_too_much


def fills_a_buffer_in_one_call():
    buffer = b"x" * (400 * MiB)  # culprit: fills_a_buffer_in_one_call
    time.sleep(30)
    return buffer


def casts_a_model():
    import torch

    model = torch.nn.Embedding(2**15, 2**11, _weight=torch.ones(2**15, 2**11, dtype=torch.half))
    model.double()  # culprit: casts_a_model
    time.sleep(30)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
