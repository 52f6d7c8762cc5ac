"""Jobs that leave freed heap or reference cycles for `--fix`. Each prints its result as JSON."""

import gc
import json
import multiprocessing
import os
import sys
import time
import weakref

import lowtide
from support.peak_memory import MiB, status

PIECE = 64 * 1024  # below malloc's threshold for a mapping of its own


class Cycle:
    def __init__(self, mib=0):
        self.data = b"x" * (mib * MiB)
        self.me = self


def anonymous_mib():
    return status("RssAnon")


def let_the_probe_check():
    time.sleep(0.03)  # longer than the least interval between the probe's memory checks
    with lowtide.phase("work"):
        pass


def leave_holes(mib):
    """Leaves free holes in the heap, and returns the live pieces that pin the holes."""
    pieces = [b"x" * PIECE for _ in range(mib * MiB // PIECE)]
    return pieces[31::32]


def leave_cycles(count=12):
    """Drops each cycle once it is in the oldest generation. Returns how many are still alive."""
    references = []
    for _ in range(count):
        cycle = Cycle(16)
        references.append(weakref.ref(cycle))
        vars(gc)["collect"](1)  # `gc.collect` would go through the hook that --fix installs
        del cycle
        let_the_probe_check()
    return sum(reference() is not None for reference in references)


def in_a_child(work):
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.write(writing, json.dumps(work()).encode())
        os._exit(0)
    os.wait()
    return json.loads(os.read(reading, 4096))


def holes():
    let_the_probe_check()
    before, _pins = anonymous_mib(), leave_holes(200)
    let_the_probe_check()
    let_the_probe_check()
    return anonymous_mib() - before


def holes_at_a_fork():
    before, _pins = anonymous_mib(), leave_holes(200)
    return in_a_child(anonymous_mib) - before


def holes_in_a_worker():
    import torch

    class LeavesHoles(torch.utils.data.IterableDataset):
        def __iter__(self):
            before, _pins = anonymous_mib(), leave_holes(200)
            for _ in range(4):
                time.sleep(0.03)
                yield anonymous_mib() - before

    return float(list(torch.utils.data.DataLoader(LeavesHoles(), num_workers=1))[-1])


def cycles():
    return leave_cycles()


def cycles_that_live_a_few_steps():
    """The job's own young collections move each cycle to the oldest generation while it lives."""
    references, recent = [], []
    for _ in range(40):
        recent = [*recent[-2:], Cycle(4)]
        references.append(weakref.ref(recent[-1]))
        gc.collect(1)
        let_the_probe_check()
    return sum(reference() is not None for reference in references)


def cycles_with_the_collector_off():
    gc.disable()
    return leave_cycles()


def cycles_beside_frozen_objects():
    _own = [[] for _ in range(5000)]
    gc.freeze()
    return leave_cycles(), gc.get_freeze_count() > 5000


def cycles_in_a_child():
    return in_a_child(leave_cycles)


def old_garbage():
    """Whether the job's own gc.get_objects() and gc.collect() still see an early object."""
    old = Cycle()
    leave_cycles(4)
    is_listed = any(found is old for found in gc.get_objects())
    leave_cycles(4)
    reference = weakref.ref(old)
    del old
    gc.collect()
    return is_listed, reference() is None, gc.get_freeze_count() < 2000


def old_garbage_by_another_name():
    from gc import collect

    old = Cycle()
    leave_cycles(4)
    reference = weakref.ref(old)
    del old
    collect()
    return reference() is None


def finalizer_at_exit():
    class Last(Cycle):
        def __del__(self, write=os.write):
            write(2, b"finalized\n")

    last = Last()
    leave_cycles(4)
    del last


def training():
    """Leaves holes and cycles, with loader workers, dropout and a resume after each epoch."""
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    loader = torch.utils.data.DataLoader(torch.rand(32, 8), 4, shuffle=True, num_workers=1)
    pins = []
    for _ in range(4):
        for batch in loader:
            _cycle = Cycle(4)
            time.sleep(0.03)
            model(batch).square().mean().backward()
            optimizer.step()
        pins += leave_holes(48)
        torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
        for owner, state in zip((model, optimizer), torch.load("last.pt"), strict=True):
            owner.load_state_dict(state)
    return lowtide.sha256(model), torch.rand(()).item()


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    print(json.dumps(globals()[sys.argv[1]]()))
