"""However a job's loop takes its batches, a resume misses no sample."""

import collections
import itertools
import queue
import random
import threading
import tracemalloc

import lowtide
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

SIZE, BATCH, BATCHES = 22, 2, 11
WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
PERSISTENT = {**WORKERS, "persistent_workers": True}


class Shuffling(IterableDataset):
    def __iter__(self):
        return iter(torch.randperm(SIZE))


class Doubling(DataLoader):
    def __iter__(self):
        for batch in super().__iter__():
            yield 2 * batch


LOADERS = {
    "shuffled": lambda: DataLoader(range(SIZE), BATCH, shuffle=True),
    "own generator": lambda: DataLoader(range(SIZE), BATCH, True, generator=torch.Generator()),
    "workers": lambda: DataLoader(range(SIZE), BATCH, shuffle=True, **WORKERS),
    "persistent": lambda: DataLoader(range(SIZE), BATCH, shuffle=True, **PERSISTENT),
    "stream": lambda: DataLoader(Shuffling(), BATCH),
    "subclass": lambda: Doubling(range(SIZE), BATCH, shuffle=True),
}


def run(make_loader, batches_of, stop, folder="run", per_step=1):
    """Resumes, trains until step `stop` and saves. Returns the samples that it trained on."""
    torch.manual_seed(0), random.seed(0)
    model, checkpoints, seen = torch.nn.Linear(1, 1), lowtide.Checkpoints(folder), []
    state = {"model": model, "loader": make_loader()}
    step = checkpoints.resume(state) or 0
    batches = batches_of(state["loader"], step)
    for _ in range(step, stop):
        for batch in [next(batches) for _ in range(per_step)]:
            model(torch.nn.functional.dropout(batch.float().view(-1, 1))).sum().backward()
            seen += batch.tolist()
    checkpoints.save(stop, state)
    return seen


def with_stops(make_loader, batches_of, stops, **options):
    return [key for stop in stops for key in run(make_loader, batches_of, stop, **options)]


def epochs(loader, step):
    for _ in range(step // BATCHES, 3):
        yield from loader


@pytest.mark.parametrize("kind", LOADERS)
def test_an_epoch_that_is_worked_out_from_the_step(kind):
    stops = [BATCHES, BATCHES + 1, 2 * BATCHES, 3 * BATCHES]
    unbroken = run(LOADERS[kind], epochs, stops[-1], "unbroken")
    assert with_stops(LOADERS[kind], epochs, stops) == unbroken


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.parametrize("stops", [[1, 4, 30], [BATCHES, 30]])
def test_a_cycle_keeps_the_whole_epoch(kind, stops):
    def cycled(loader, _):
        """One case cycles the loader itself, and the other a generator around it."""
        return itertools.cycle(loader if 1 in stops else (batch for batch in loader))

    assert with_stops(LOADERS[kind], cycled, stops) == run(LOADERS[kind], cycled, 30, "unbroken")


@pytest.mark.parametrize("depth", [0, 1, 3])
@pytest.mark.parametrize("per_step", [1, 2])
def test_a_prefetcher_and_gradient_accumulation(depth, per_step):
    def prefetched(loader, _):
        ahead = collections.deque(itertools.islice(batches := iter(loader), depth))
        for batch in batches:
            ahead.append(batch)
            yield ahead.popleft()
        yield from ahead

    stops = [2, 3, BATCHES // per_step]
    unbroken = run(LOADERS["shuffled"], prefetched, stops[-1], "unbroken", per_step)
    assert with_stops(LOADERS["shuffled"], prefetched, stops, per_step=per_step) == unbroken


def test_a_thread_s_batches_come_again():
    loader, checkpoints, ahead = LOADERS["shuffled"](), lowtide.Checkpoints("run"), queue.Queue()
    batches = itertools.islice(loader, 6)
    (thread := threading.Thread(target=lambda: list(map(ahead.put, batches)))).start()
    thread.join()
    seen = ahead.get().tolist()
    checkpoints.save(1, {"loader": loader})
    checkpoints.resume({"loader": (loader := LOADERS["shuffled"]())})
    assert sorted(seen + torch.cat(list(loader)).tolist()) == list(range(SIZE))


class Buffered(IterableDataset):
    def __iter__(self):
        buffer = []
        for key in range(100):
            buffer.append(key)
            if len(buffer) == 16:
                yield buffer.pop(torch.randint(16, ()))
        yield from buffer


def test_a_shuffle_buffer_that_shares_a_generator_with_training():
    run(lambda: DataLoader(Buffered(), BATCH), lambda loader, _: iter(loader), 20)
    lowtide.Checkpoints("run").resume(
        {"model": torch.nn.Linear(1, 1), "loader": (loader := DataLoader(Buffered(), BATCH))}
    )
    with pytest.warns(UserWarning, match="another order"):
        assert sorted(torch.cat(list(loader)).tolist()) == list(range(100))


def test_a_stream_s_noise_may_share_a_generator_with_training():
    class Noisy(IterableDataset):
        def __iter__(self):
            return (key + torch.rand(()) for key in range(SIZE))

    def make_loader():
        return DataLoader(Noisy(), BATCH)

    assert with_stops(make_loader, epochs, [7, 8, 20]) == run(make_loader, epochs, 20, "unbroken")


def test_names_in_an_order_that_cannot_be_repeated():
    names = {str(key): key for key in range(200)}

    def make_loader():
        return DataLoader(names, BATCH, sampler=random.SystemRandom().sample(list(names), 200))

    run(make_loader, lambda loader, _: iter(loader), 20)
    loader = make_loader()
    lowtide.Checkpoints("run").resume({"model": torch.nn.Linear(1, 1), "loader": loader})
    with pytest.warns(UserWarning, match="another order"):
        assert sorted(torch.cat(list(loader)).tolist()) == list(range(200))


def test_a_batch_that_ctrl_c_interrupted_comes_again():
    def interrupt_at_six(keys):
        if 6 in keys:
            raise KeyboardInterrupt

    loader = DataLoader(range(SIZE), BATCH, collate_fn=interrupt_at_six)
    checkpoints = lowtide.Checkpoints("run")
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    checkpoints.save(3, {"loader": loader})
    checkpoints.resume({"loader": (loader := DataLoader(range(SIZE), BATCH))})
    assert torch.cat(list(loader)).tolist() == list(range(6, SIZE))


def test_following_an_endless_loader_that_the_job_has_dropped_takes_no_memory():
    lowtide.Checkpoints("run")
    endless = itertools.cycle(range(1000))
    batches = iter(DataLoader(range(1000), 1000, sampler=endless, collate_fn=len, **WORKERS))
    next(batches)
    tracemalloc.start()
    try:
        assert sum(itertools.islice(batches, 200)) == 200_000
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()


def save_before_steps(stop, folder, per_step=1):
    """Saves once it has the batches of step `stop`. Returns the samples that it trained on."""
    torch.manual_seed(0)
    model, checkpoints, seen = torch.nn.Linear(1, 1), lowtide.Checkpoints(folder), []
    optimizer, loader = torch.optim.SGD(model.parameters()), LOADERS["shuffled"]()
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    first = checkpoints.resume(state) or 0
    batches = epochs(loader, first * per_step)
    for step in itertools.count(first):
        taken = [next(batches) for _ in range(per_step)]
        if step == stop:
            break
        for batch in taken:
            model(batch.float().view(-1, 1)).sum().backward()
            seen += batch.tolist()
    checkpoints.save(stop, state)
    return seen


@pytest.mark.parametrize(
    ("per_step", "stops"), [(1, [0, 0, 3, 3, BATCHES - 1, BATCHES, 15]), (2, [0, 2, 2, 4])]
)
def test_a_batch_whose_step_has_not_begun_comes_again(per_step, stops):
    seen = [key for stop in stops for key in save_before_steps(stop, "run", per_step)]
    assert seen == save_before_steps(stops[-1], "unbroken", per_step)


def test_steps_that_need_no_autograd_are_not_taken_again():
    """A CUDA graph's steps are such steps, once the first has been captured."""
    checkpoints, batches = lowtide.Checkpoints("run"), iter(loader := LOADERS["shuffled"]())
    next(batches) * torch.ones(1, requires_grad=True)
    list(itertools.islice(batches, 4))
    checkpoints.save(5, {"loader": loader})
    left = torch.cat(list(batches)).tolist()
    checkpoints.resume({"loader": (loader := LOADERS["shuffled"]())})
    assert torch.cat(list(loader)).tolist() == left


def count_epochs(stop, folder, first, advances_early):
    """Three epochs, numbered from `first`. Returns the samples up to step `stop`."""
    torch.manual_seed(0)
    loader, checkpoints, seen = LOADERS["shuffled"](), lowtide.Checkpoints(folder), []
    state = {"loader": loader, "progress": {"epoch": first, "best_epoch": 0}}
    step = checkpoints.resume(state) or 0
    if not step:
        next(iter(loader))
    for epoch in range(state["progress"]["epoch"], first + 3):
        for batch in loader:
            seen += batch.tolist()
            step += 1
            state["progress"]["epoch"] = epoch + (advances_early and step % BATCHES == 0)
            if step == stop:
                checkpoints.save(step, state)
                return seen
    return seen


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("advances_early", [False, True])
@pytest.mark.parametrize("stops", [[BATCHES, 2 * BATCHES], [BATCHES - 1, 2 * BATCHES]])
def test_a_save_on_the_last_batch_may_name_either_epoch(first, advances_early, stops):
    seen = [k for stop in (*stops, None) for k in count_epochs(stop, "run", first, advances_early)]
    assert seen == count_epochs(None, "unbroken", first, advances_early)
    assert len(seen) == 3 * SIZE
