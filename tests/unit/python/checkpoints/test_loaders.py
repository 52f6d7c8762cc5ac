"""A `DataLoader` in the state goes on with the samples that were left."""

import copy
import itertools
import pickle
import random

import lowtide
import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

SIZE, BATCH, BATCHES = 22, 4, 6
WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
PERSISTENT = {**WORKERS, "persistent_workers": True}


class Augmented(data.Dataset):
    def __init__(self):
        self.loaded, self.generator = [], np.random.default_rng(random.getrandbits(32))

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        self.loaded.append(index)
        noise = random.random() + np.random.rand() + torch.rand(()).item() + self.generator.random()
        return torch.tensor([index, noise], dtype=torch.float64)


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        order = list(range(worker.id, SIZE, worker.num_workers) if worker else range(SIZE))
        random.shuffle(order)
        return iter(order)


class Buckets:
    def __iter__(self):
        batches = [list(range(n, min(n + BATCH, SIZE))) for n in range(0, SIZE, BATCH)]
        return iter(random.sample(batches, len(batches)))

    def __len__(self):
        return BATCHES


class Mapping(DataLoader):
    def __iter__(self):
        return map(torch.clone, super().__iter__())


class LookingAhead(DataLoader):
    def __iter__(self):
        for batch, _ in itertools.pairwise(itertools.chain(super().__iter__(), [None])):
            yield batch


def generator():
    return torch.Generator().manual_seed(random.getrandbits(32))


def shuffled(kind=DataLoader, **options):
    return kind(Augmented(), BATCH, shuffle=True, **options)


def sampled(sampler, kind=DataLoader):
    return kind(Augmented(), BATCH, sampler=sampler)


LOADERS = {
    "shuffled": shuffled,
    "in order": lambda: DataLoader(Augmented(), BATCH),
    "drop_last": lambda: DataLoader(Augmented(), 3, shuffle=True, drop_last=True),
    "unbatched": lambda: DataLoader(range(BATCHES), None, shuffle=True),
    "own generator": lambda: shuffled(generator=generator()),
    "replacement": lambda: sampled(data.RandomSampler(range(SIZE), True, generator=generator())),
    "weighted": lambda: sampled(data.WeightedRandomSampler(range(1, SIZE + 1), SIZE)),
    "subset": lambda: sampled(data.SubsetRandomSampler(np.arange(SIZE))),
    "distributed": lambda: sampled(data.DistributedSampler(range(SIZE), 1, 0)),
    "batch sampler": lambda: DataLoader(Augmented(), batch_sampler=Buckets()),
    "stream": lambda: DataLoader(Stream(), BATCH),
    "subclass": lambda: shuffled(Mapping),
    "look-ahead": lambda: LookingAhead(range(SIZE), BATCH, shuffle=True),
    "torchdata": lambda: shuffled(StatefulDataLoader),
    "torchdata, torch's sampler": lambda: sampled(
        data.RandomSampler(range(SIZE)), StatefulDataLoader
    ),
    "workers": lambda: shuffled(**WORKERS, generator=generator()),
    "persistent": lambda: shuffled(**PERSISTENT),
    "persistent, batch sampler": lambda: DataLoader(
        Augmented(), batch_sampler=Buckets(), **PERSISTENT
    ),
    "persistent stream": lambda: DataLoader(Stream(), BATCH, **PERSISTENT),
    "persistent torchdata": lambda: shuffled(StatefulDataLoader, **PERSISTENT),
}


def seed_all(seed):
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)


def train(make_loader, seed, stop_at=None, folder="run"):
    """Three epochs. Returns every batch so far, with the noise of its step."""
    seed_all(seed)
    loader, checkpoints = make_loader(), lowtide.Checkpoints(folder)
    state = {"loader": loader, "epoch": 0, "log": []}
    if checkpoints.resume(state):
        checkpoints.save(len(state["log"]), state)  # before the loader has moved
        checkpoints.resume(state)
    while state["epoch"] < 3:
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(state["epoch"])
        for batch in loader:
            state["log"].append(
                [torch.as_tensor(batch).tolist(), torch.rand(()).item(), random.random()]
            )
            if len(state["log"]) == stop_at:
                return checkpoints.save(stop_at, state)
        state["epoch"] += 1
        if stop_at == f"epoch {state['epoch']}":
            return checkpoints.save(len(state["log"]), state)
    return state["log"]


@pytest.mark.parametrize("kind", LOADERS)
def test_a_broken_run_is_the_unbroken_one(kind):
    unbroken = train(LOADERS[kind], 0, folder="unbroken")
    per_epoch = len(unbroken) // 3
    stops = [1, 4, "epoch 1", per_epoch + 3, 2 * per_epoch, 2 * per_epoch + 5]
    for seed, stop in enumerate(stops):
        train(LOADERS[kind], seed, stop)
    assert train(LOADERS[kind], 99) == unbroken


def keys(batches):
    return [int(row[0]) for batch in batches for row in batch]


def interrupted(loader, count):
    checkpoints, batches = lowtide.Checkpoints("run"), iter(loader)
    seen = keys(itertools.islice(batches, count))
    checkpoints.save(count, {"loader": loader})
    return seen, keys(batches)


def resumed(loader):
    assert lowtide.Checkpoints("run").resume({"loader": loader})
    return loader


def test_following_a_loader_changes_nothing_and_skipped_samples_are_not_loaded():
    seed_all(0)
    _, left = interrupted(shuffled(), 2)
    loader = resumed(shuffled())
    assert vars(loader).keys() == vars(shuffled()).keys()
    assert b"lowtide" not in pickle.dumps(loader)
    for twin in (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)):
        assert len(keys(twin)) == SIZE
    assert keys(loader) == left == loader.dataset.loaded
    assert len(keys(copy.copy(loader))) == SIZE
    assert "position" in torch.load("run/step-000000002.pt")["loader"]


@pytest.mark.parametrize("size", [3, 8])
def test_another_batch_size(size):
    _, left = interrupted(shuffled(), 2)
    batches = list(resumed(DataLoader(Augmented(), size, shuffle=True)))
    assert keys(batches) == left
    assert {len(batch) for batch in batches[:-1]} == {size}


class Unrepeatable:
    def __iter__(self):
        return iter(np.random.default_rng().permutation(SIZE))

    def __len__(self):
        return SIZE


def test_a_sampler_that_cannot_repeat_its_order_gives_what_was_left():
    first, _ = interrupted(sampled(Unrepeatable()), 2)
    second, _ = interrupted(resumed(sampled(Unrepeatable())), 2)
    assert sorted(first + second + keys(resumed(sampled(Unrepeatable())))) == list(range(SIZE))


def test_a_stream_that_cannot_repeat_its_order_loses_nothing():
    class Unseeded(Unrepeatable, data.IterableDataset):
        def __iter__(self):
            return ([key] for key in super().__iter__())

    interrupted(DataLoader(Unseeded(), 8, collate_fn=list), 1)
    with pytest.warns(UserWarning, match="none are skipped"):
        left = keys(resumed(DataLoader(Unseeded(), 8, collate_fn=list)))
    assert sorted(left) == list(range(SIZE))


def test_a_stream_on_other_workers_loses_nothing():
    loader, checkpoints = DataLoader(Stream(), BATCH), lowtide.Checkpoints("run")
    list(itertools.islice(loader, 2))
    checkpoints.save(2, {"loader": loader})
    with pytest.warns(UserWarning, match="no samples are skipped"):
        left = torch.cat(list(resumed(DataLoader(Stream(), BATCH, **WORKERS))))
    assert sorted(left.tolist()) == list(range(SIZE))


def test_batches_that_come_out_of_order():
    seen, _ = interrupted(shuffled(**WORKERS, in_order=False), 3)
    assert sorted(seen + keys(resumed(shuffled(**WORKERS)))) == list(range(SIZE))


@pytest.mark.parametrize("options", [{}, WORKERS])
def test_a_batch_that_raised_is_not_tried_again(options):
    class Unreadable(Augmented):
        def __getitem__(self, index):
            if index == 5:
                raise OSError("truncated")
            return super().__getitem__(index)

    loader, checkpoints = DataLoader(Unreadable(), BATCH, **options), lowtide.Checkpoints("run")
    next(batches := iter(loader))
    with pytest.raises(OSError, match="truncated"):
        next(batches)
    checkpoints.save(1, {"loader": loader})
    assert keys(resumed(DataLoader(Unreadable(), BATCH))) == list(range(8, SIZE))


@pytest.mark.parametrize("options", [{}, WORKERS, PERSISTENT])
def test_an_iterator_from_before_the_resume_and_a_look_at_the_data(options):
    _, left = interrupted(shuffled(**options), 2)
    batches = iter(loader := shuffled(**options))
    resumed(loader)
    assert keys(batches) == left
    next(iter(resumed(loader)))
    assert keys(loader) == left
    assert len(keys(loader)) == SIZE


def test_a_save_after_break_and_another_pass_inside_the_loop():
    loader, checkpoints, seen = shuffled(), lowtide.Checkpoints("run"), []
    for step, batch in enumerate(loader, 1):
        seen += keys([batch])
        if step == 2:
            list(loader)
            checkpoints.save(2, {"loader": loader})
            assert sorted(seen + keys(resumed(shuffled()))) == list(range(SIZE))
    seen = keys(itertools.islice(loader, 3))
    checkpoints.save(3, {"loader": loader})
    assert sorted(seen + keys(resumed(shuffled()))) == list(range(SIZE))
    next(iter(loader))
    checkpoints.save(4, {"loader": loader})
    assert len(keys(resumed(shuffled()))) == SIZE


def test_set_epoch_moves_on_from_an_epoch_s_last_batch():
    checkpoints, batches = lowtide.Checkpoints("run"), iter(loader := LOADERS["distributed"]())
    list(itertools.islice(batches, BATCHES))
    checkpoints.save(BATCHES, state := {"loader": loader, "epoch": 0})
    checkpoints.resume(state)
    assert keys(loader) == []
    checkpoints.resume(state)
    loader.sampler.set_epoch(1)
    assert keys(loader) == list(loader.sampler)


def test_other_workers_do_not_repeat_the_noise():
    def noisy(workers):
        options = {**WORKERS, "num_workers": workers}
        return DataLoader(range(8), collate_fn=lambda _: random.random(), **options)

    loader, checkpoints = noisy(2), lowtide.Checkpoints("run")
    checkpoints.resume({"loader": loader})
    drawn = list(itertools.islice(loader, 4))
    checkpoints.save(4, {"loader": loader})
    assert len({*drawn, *resumed(noisy(1))}) == 8


def test_a_failed_resume_leaves_the_loader_as_it_was():
    class Failing:
        def state_dict(self):
            return {}

        def load_state_dict(self, state):
            raise KeyError("no")

    checkpoints, loader = lowtide.Checkpoints("run"), shuffled()
    list(itertools.islice(loader, 2))
    checkpoints.save(2, {"loader": loader, "other": Failing()})
    with pytest.raises(KeyError):
        checkpoints.resume({"loader": (loader := shuffled()), "other": Failing()})
    assert len(keys(loader)) == SIZE


def begun_early(options):
    if options is None:
        return DataLoader(range(100), batch_sampler=Buckets())
    return DataLoader(range(100), BATCH, shuffle=True, **options)


def save_from_inside_the_loop(options):
    """The first use of lowtide comes after the epoch has begun."""
    batches = iter(loader := begun_early(options))
    next(batches), next(batches)
    lowtide.Checkpoints("run").save(2, {"loader": loader})
    return torch.cat(list(batches)).tolist()


@pytest.mark.parametrize("options", [{}, WORKERS, None])
def test_a_loader_that_began_before_lowtide_was_used(fork_server, options):
    left = fork_server.call(save_from_inside_the_loop, options)
    first = next(batches := iter(loader := resumed(begun_early(options))))
    lowtide.Checkpoints("run").save(3, {"loader": loader})
    assert torch.cat([first, *batches]).tolist() == left
    assert torch.cat([first, *resumed(begun_early(options))]).tolist() == left


def test_a_checkpoint_with_torchdata_s_own_state_still_resumes():
    batches = iter(loader := shuffled(StatefulDataLoader))
    next(batches)
    lowtide.Checkpoints("run").save(1, {"loader": loader.state_dict()})
    seen, _ = interrupted(resumed(shuffled(StatefulDataLoader)), 2)
    assert seen + keys(resumed(shuffled(StatefulDataLoader))) == keys(batches)
