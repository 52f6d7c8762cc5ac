"""Lightning goes on with the samples and the noise that an unbroken run has."""

import itertools
import random
import sys
from types import SimpleNamespace

import lowtide
import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lowtide.integrations.lightning import SaveAndStop
from support.augmented import Augmented
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore")  # Lightning's advice
WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.randperm(24).float().view(-1, 1))


class SizedStream(Stream):
    def __len__(self):
        return 24


class Unrepeatable(SizedStream):
    """Shuffles from the operating system's noise, from `start` on."""

    def __init__(self, start=0):
        self.start = start

    def __iter__(self):
        rest = random.SystemRandom().sample(range(self.start, 24), 24 - self.start)
        return iter(torch.tensor([*range(self.start), *rest]).float().view(-1, 1))


LOADERS = {
    "shuffled": lambda: DataLoader(Augmented(), 2, shuffle=True),
    "persistent": lambda: DataLoader(Augmented(), 2, True, **WORKERS, persistent_workers=True),
    "torchdata": lambda: StatefulDataLoader(Augmented(), 2, shuffle=True),
    "stream": lambda: DataLoader(Stream(), 2),
    "sized stream": lambda: DataLoader(SizedStream(), 2),
    "cycled": lambda: [DataLoader(Augmented(), size, shuffle=True) for size in (2, 5)],
}


class Noisy(LightningModule):
    def __init__(self, seen):
        super().__init__()
        self.net, self.seen = torch.nn.Linear(1, 8), seen

    def training_step(self, batch, index):
        batch = torch.cat(batch) if isinstance(batch, list) else batch
        self.seen.append(batch.tolist())
        return torch.nn.functional.dropout(self.net(batch)).square().mean()

    def on_train_batch_end(self, *_):
        if len(self.trainer.fit_loop._combined_loader.flattened) > 1:
            self.net.bias.data.mul_(0.9)  # as an average would be updated, after the callbacks

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def fit(kind, seen, seed, stop_at=None, ckpt_path=None, devices=1, callbacks=(), **more):
    torch.manual_seed(seed)
    sys.modules["_lowtide_probe"] = SimpleNamespace(
        should_stop=lambda: stop_at is not None and len(seen) >= stop_at,
        begin_phase=lambda _: lambda: None,
        begin_waiting_for_a_save=lambda: None,
        stop=lambda: None,
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    settings = {"max_epochs": 3, "devices": devices, "enable_checkpointing": bool(callbacks)}
    callbacks = [SaveAndStop("last.ckpt"), *callbacks]
    try:
        trainer = Trainer(accelerator="cpu", callbacks=callbacks, **settings, **quiet, **more)
        trainer.fit(model := Noisy(seen), LOADERS[kind](), ckpt_path=ckpt_path)
    finally:
        del sys.modules["_lowtide_probe"]
    return lowtide.sha256(model)


def fit_with_stops(kind, rank=0, devices=1):
    unbroken, seen = [], []
    weights = fit(kind, unbroken, rank, devices=devices)
    epoch = len(unbroken) // 3
    for number, stop_at in enumerate([2, epoch - 1, epoch + 2, epoch + 4]):
        with pytest.raises(SystemExit, match="75"):
            fit(kind, seen, rank + 9 * number, stop_at, "last.ckpt" if number else None, devices)
    assert fit(kind, seen, 99, None, "last.ckpt", devices) == weights
    assert seen == unbroken
    return [int(row[0]) for batch in seen[:epoch] for row in batch]


@pytest.mark.parametrize("kind", LOADERS)
def test_lightning_s_restarts_change_nothing(kind):
    assert set(fit_with_stops(kind)) == set(range(24))


@pytest.mark.parametrize("max_steps", [-1, 30])
@pytest.mark.parametrize("kind", ["shuffled", "stream"])
@pytest.mark.parametrize("settings", [{}, {"every_n_train_steps": 6}])
def test_a_model_checkpoint_s_files_resume_exactly_too(settings, kind, max_steps):
    saver, unbroken = ModelCheckpoint("run", "{step}", save_top_k=-1, **settings), []
    weights = fit(kind, unbroken, 0, callbacks=[saver], max_steps=max_steps)
    for step in (12, 18) if settings else (12,):
        resumed = fit(kind, seen := [], 1, ckpt_path=f"run/step={step}.ckpt", max_steps=max_steps)
        assert (seen, resumed) == (unbroken[step:], weights)


def fit_on_a_rank(rank):
    return fit_with_stops("shuffled", rank, devices=2)


def test_lightning_on_two_ranks_with_its_own_sampler(on_two_ranks):
    assert sorted(itertools.chain(*on_two_ranks(fit_on_a_rank))) == list(range(24))


def stop_on_a_rank(rank):
    with pytest.raises(SystemExit, match="75"):
        fit("shuffled", [], rank, 4, devices=2)


def resume_on_a_rank(rank, devices=2, kind="shuffled"):
    fit(kind, seen := [], rank, None, "last.ckpt", devices)
    return [int(row[0]) for batch in seen for row in batch]


def assert_whole_epochs(keys):
    assert sorted(keys) == sorted(3 * list(range(24)))


def test_lightning_starts_the_epoch_again_on_another_number_of_ranks(on_two_ranks):
    on_two_ranks(stop_on_a_rank)
    assert_whole_epochs(resume_on_a_rank(0, devices=1))
    with pytest.raises(SystemExit, match="75"):
        fit("shuffled", [], 0, 8)
    assert_whole_epochs(itertools.chain(*on_two_ranks(resume_on_a_rank)))


def test_lightning_starts_the_epoch_again_if_it_has_no_data_loader(monkeypatch):
    class Batches:
        def __iter__(self):
            return iter(torch.arange(24.0).view(-1, 2, 1))

        def __len__(self):
            return 12

    monkeypatch.setitem(LOADERS, "plain", Batches)
    with pytest.raises(SystemExit, match="75"):
        fit("plain", [], 0, 5)
    assert_whole_epochs(resume_on_a_rank(0, 1, "plain"))


def names_in_a_new_order():
    samples = {str(key): torch.tensor([float(key)]) for key in range(24)}
    return DataLoader(samples, 2, sampler=random.SystemRandom().sample(list(samples), 24))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda: DataLoader(Unrepeatable(), 4), None),
        (lambda: DataLoader(Unrepeatable(start=2), 2), None),
        (LOADERS["sized stream"], lambda: DataLoader(SizedStream(), 2, num_workers=1)),
        (names_in_a_new_order, None),
        (LOADERS["shuffled"], lambda: DataLoader(Augmented(), 3, shuffle=True)),
    ],
    ids=["other first batch", "other last batch", "other workers", "other keys", "larger batch"],
)
def test_lightning_gives_a_whole_epoch_to_a_loader_that_cannot_go_on(monkeypatch, before, after):
    monkeypatch.setitem(LOADERS, "changing", before)
    with pytest.raises(SystemExit, match="75"):
        fit("changing", [], 0, 5)
    monkeypatch.setitem(LOADERS, "changing", after or before)
    assert_whole_epochs(resume_on_a_rank(0, 1, "changing"))


def lose_the_place_on_one_rank(rank):
    LOADERS["own"] = lambda: DataLoader(Unrepeatable() if rank else SizedStream(), 4)
    with pytest.raises(SystemExit, match="75"):
        fit("own", [], rank, 4, devices=2)
    return resume_on_a_rank(rank, kind="own")


def test_lightning_s_ranks_start_the_epoch_again_together(on_two_ranks):
    for keys in on_two_ranks(lose_the_place_on_one_rank):
        assert_whole_epochs(keys)
