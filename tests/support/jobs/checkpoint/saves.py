"""Saves in many ways, and prints each result. The output must not depend on `--fix`."""

import argparse
import collections
import contextlib
import gc
import hashlib
import io
import json
import os
import pickle
import resource
import signal
import sys
import tempfile
import threading
import types
import warnings
import weakref
from pathlib import Path

import safetensors.torch
import torch
from safetensors.torch import save_file
from torch import nn

WEIGHTS = {"w": torch.arange(6.0)}


class CountsPickling:
    reduced = 0

    def __reduce__(self):
        CountsPickling.reduced += 1
        return int, (CountsPickling.reduced,)


class Tagged(torch.Tensor):
    pass


def describe(value, storages):
    if isinstance(value, torch.Tensor):
        facts = [type(value).__name__, value.dtype, value.shape, value.device, value.requires_grad]
        if value.layout is not torch.strided or value.is_meta:
            return repr((facts, value))
        storage = value.untyped_storage()
        data = torch.empty(0, dtype=torch.uint8).set_(storage).numpy().tobytes()
        place = storages.setdefault(storage._cdata, len(storages)), value.storage_offset()
        flags = value.stride(), value.is_conj(), vars(value)
        return repr((facts, place, flags, hashlib.sha256(data).hexdigest()))
    if isinstance(value, nn.Module):
        return [repr(value), describe(value.state_dict(), storages)]
    if isinstance(value, dict):
        items = [(name, describe(item, storages)) for name, item in value.items()]
        return [type(value).__name__, repr(getattr(value, "_metadata", None)), items]
    return repr(value)


def loaded(path, **options):
    return describe(torch.load(path, **options), {})


def round_trip(state, path="x.pt", **options):
    torch.save(state, path, **options)
    return loaded(path, weights_only=False)


def opened(path):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    return describe(safetensors.torch.load_file(path), {}), metadata and sorted(metadata.items())


def tied_model():
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
    model[2].weight = model[0].weight
    return model


def views():
    base = torch.rand(4, 6)
    state = {"base": base, "row": base[1], "turned": base.t(), "wide": base[:1].expand(3, 6)}
    state |= {"part": torch.rand(100)[7:9], "none": torch.empty(0, 2), "one": torch.tensor(1)}
    state |= {"conj": torch.rand(2, dtype=torch.cfloat).conj(), "model": tied_model().state_dict()}
    state |= {"parameter": nn.Parameter(base), "leaf": torch.rand(2, requires_grad=True)}
    state |= {"fp8": torch.rand(3).to(torch.float8_e4m3fn), "meta": torch.empty(2, device="meta")}
    torch.save(state, "x.pt")
    return loaded("x.pt", weights_only=True), loaded("x.pt", mmap=True)


def objects():
    state = {
        "model": tied_model(),
        "options": argparse.Namespace(rate=0.1),
        "noisy": CountsPickling(),
    }
    state |= {"sparse": torch.eye(3).to_sparse(), "tagged": torch.rand(2).as_subclass(Tagged)}
    return round_trip(state | {"counts": collections.Counter("aab")}), CountsPickling.reduced


def any_name():
    return [round_trip(WEIGHTS, name) for name in ("plain", Path("é.json"), "a.tar.tmp")]


def newer_protocol():
    torch.save(obj=WEIGHTS, f="x.pt", pickle_protocol=4)
    return loaded("x.pt", weights_only=False)


def through_a_link():
    torch.save(0, "real.pt")
    os.chmod("real.pt", 0o640)
    os.symlink("real.pt", "link.pt")
    return round_trip(WEIGHTS, "link.pt"), loaded("real.pt")


def keeps_nothing_alive():
    gc.disable()
    tensor = torch.ones(3)
    storage = weakref.ref(tensor.untyped_storage())
    torch.save(tensor, "x.pt")
    del tensor
    gc.enable()
    return storage() is None


def safetensors_metadata():
    tensors = {"b": torch.rand(3).bfloat16(), "z": torch.arange(3), "a": torch.rand(2, 2)}
    tensors |= {"é": torch.tensor(True), "i": torch.ones(2, dtype=torch.int32)}
    results = []
    for metadata in (None, {"note": 'é\n"'}, {"format": "np"}):
        save_file(tensors, "x.weights", metadata)
        results.append(opened("x.weights"))
    return results


def safetensors_model():
    safetensors.torch.save_model(tied_model(), "x.safetensors")
    return opened("x.safetensors")


def other_pickles():
    module = types.SimpleNamespace(Pickler=pickle._Pickler, __name__="slow")
    legacy = round_trip(WEIGHTS, _use_new_zipfile_serialization=False)
    return legacy, round_trip(WEIGHTS, pickle_module=module), len(pickle.dumps(WEIGHTS)) > 0


def file_objects():
    torch.save(WEIGHTS, buffer := io.BytesIO())
    buffer.seek(0)
    with tempfile.NamedTemporaryFile(dir=".") as file:
        for state in (0, WEIGHTS):
            torch.save(state, file.name)
        return loaded(buffer), loaded(file.file)


def without_data():
    with torch.serialization.skip_data():
        torch.save(WEIGHTS, "x.pt")
    return loaded("x.pt")


def hard_link():
    Path("x.pt").write_text("old")
    os.link("x.pt", "y.pt")
    return round_trip(WEIGHTS), loaded("y.pt")


def special_files():
    torch.save(WEIGHTS, "/dev/null")
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()))
    reader.start()
    with contextlib.suppress(RuntimeError):  # some releases seek
        torch.save(WEIGHTS, "pipe")
    reader.join()
    return len(received[0])


def unwritable_folder():
    Path("x.pt").write_text("old")
    os.chmod("x.pt", 0o666)
    os.chmod(".", 0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        torch.save(WEIGHTS, "x.pt")
    finally:
        os.seteuid(user)
        os.chmod(".", 0o755)
    return loaded("x.pt")


def safetensors_link():
    Path("real").write_text("old")
    os.symlink("real", "link")
    save_file(WEIGHTS, "link")
    return opened("link")


def bad_input():
    ones = torch.ones(2, 2)
    attempts = [
        lambda: torch.save(WEIGHTS, "missing/x.pt"),
        lambda: torch.save(WEIGHTS, "."),
        lambda: torch.save(WEIGHTS, ".pt"),
        lambda: torch.save(WEIGHTS, 3),
        lambda: torch.save(WEIGHTS),
        lambda: torch.save([CountsPickling(), threading.Lock()], "x.pt"),
        lambda: torch.save([ones, ones.view(torch.int32)], "x.pt"),
        lambda: save_file({"a": ones.t()}, "x.st"),
        lambda: save_file({"a": 1}, "x.st"),
        lambda: save_file({"a": ones.to_sparse()}, "x.st"),
        lambda: save_file({"a": ones.to(torch.cdouble)}, "x.st"),
        lambda: save_file({"a": ones}, "x.st", {"step": 1}),
    ]
    results = [error_of(attempt) for attempt in attempts]
    results.append(error_of(lambda: save_file({"a": ones, "b": ones}, "x.st"))[:60])
    for name in os.listdir():  # stock torch.save leaves a partial file
        assert name in ("x.pt", ".pt")
        os.remove(name)
    return results, CountsPickling.reduced


def error_of(attempt):
    try:
        attempt()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def frequent():
    return [
        round_trip({"step": torch.tensor(step), "noisy": CountsPickling()}) for step in range(100)
    ]


def failing_disk():
    """The one case that must differ: the old file survives."""
    torch.save(WEIGHTS, "x.pt")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
    error = error_of(lambda: torch.save(torch.zeros(2**23), "x.pt"))
    return error.partition(":")[0], torch.load("x.pt")["w"].tolist()


def main():
    warnings.simplefilter("always")
    root = Path(tempfile.mkdtemp(dir="."))
    for name in sys.argv[1:]:
        os.makedirs(root / name)
        os.chdir(root / name)
        torch.manual_seed(0)
        with warnings.catch_warnings(record=True) as caught:
            result = globals()[name]()
        files = {name: oct(os.lstat(name).st_mode) for name in sorted(os.listdir())}
        print(json.dumps([name, result, files, [str(w.message) for w in caught]]))
        os.chdir("../..")


if __name__ == "__main__":
    main()
