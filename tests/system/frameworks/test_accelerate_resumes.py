"""accelerate goes on with the samples and the noise that an unbroken run has."""

import itertools

import lowtide
import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from lowtide.integrations.accelerate import add_hooks
from torch.utils.data import DataLoader


def prepared(seed, **settings):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**settings))
    torch.manual_seed(seed + accelerator.process_index)
    return accelerator, accelerator.prepare(DataLoader(range(24), 2, shuffle=True))


def batches_of(*loaders):
    return [(batch.tolist(), torch.rand(()).item()) for loader in loaders for batch in loader]


SETTINGS = [{}, {"use_seedable_sampler": True, "data_seed": 1}, {"dispatch_batches": True}]


def continue_prepared_loaders(rank):
    """`rank` is None in a job of one process."""
    for number, settings in enumerate(SETTINGS[: 2 if rank is None else 3]):
        length = len(prepared(0, **settings)[1])
        for stop in (1, 3, length - 1, length):
            checkpoints, (_, loader) = (
                lowtide.Checkpoints(f"{rank is None}-{number}-{stop}"),
                prepared(0, **settings),
            )
            list(loader)
            list(itertools.islice(batches := iter(loader), stop))
            checkpoints.save(stop, {"loader": loader, "epoch": 0})
            expected = batches_of(batches, loader)
            checkpoints.resume({"loader": (loader := prepared(5, **settings)[1]), "epoch": 0})
            is_over = stop == length and "dispatch_batches" in settings
            assert batches_of(*[loader] * (2 - is_over)) == expected, (settings, stop)


@pytest.mark.parametrize("settings", SETTINGS[:2])
def test_a_prepared_loader_whose_epoch_is_worked_out_from_the_step(settings):
    checkpoints, (_, loader) = lowtide.Checkpoints("run"), prepared(0, **settings)
    checkpoints.resume({"loader": loader})
    list(itertools.islice(batches := iter(loader), len(loader)))
    checkpoints.save(len(loader), {"loader": loader})
    expected = batches_of(batches, loader, loader)
    checkpoints.resume({"loader": (loader := prepared(5, **settings)[1])})
    assert batches_of(loader, loader) == expected


@pytest.mark.parametrize("has_stepped", [False, True])
@pytest.mark.parametrize("stop", [5, 12])
def test_a_prepared_loader_that_is_saved_before_or_after_a_step(stop, has_stepped):
    checkpoints, (_, loader) = lowtide.Checkpoints("run"), prepared(0)
    checkpoints.resume({"loader": loader, "epoch": 0})
    untrained = []
    for step, batch in enumerate(itertools.islice(batches := iter(loader), stop), 1):
        if step < stop or has_stepped:
            batch * torch.ones(1, requires_grad=True)
        else:
            untrained.append(batch)
    checkpoints.save(stop, {"loader": loader, "epoch": 0})
    expected = batches_of(untrained, batches, loader)
    checkpoints.resume({"loader": (loader := prepared(5)[1]), "epoch": 0})
    assert batches_of(loader, loader) == expected


def test_a_prepared_loader_in_the_state(on_two_ranks):
    continue_prepared_loaders(None)
    on_two_ranks(continue_prepared_loaders)


def skip_first_batches(rank, main_process_only=False):
    accelerator, loader = prepared(0)
    add_hooks(accelerator, main_process_only=main_process_only)
    first_epoch = batches_of(loader)
    list(itertools.islice(batches := iter(loader), 3))
    accelerator.save_state("state")
    accelerator.wait_for_everyone()
    expected = batches_of(batches, loader)

    accelerator, loader = prepared(0)
    add_hooks(accelerator, main_process_only=main_process_only)
    accelerator.load_state("state")
    found = batches_of(accelerator.skip_first_batches(loader, 3), loader)
    assert [batch for batch, _ in found] == [batch for batch, _ in expected]
    assert found == expected or (main_process_only and rank == 1)
    return [noise for _, noise in first_epoch + found]


def skip_after_the_main_process_saved(rank):
    return skip_first_batches(rank, main_process_only=True)


def test_skip_first_batches_leaves_what_was_left():
    skip_first_batches(0)


def test_ranks_that_saved_nothing_draw_new_noise(on_two_ranks):
    noise = list(itertools.chain(*on_two_ranks(skip_after_the_main_process_saved)))
    assert len(set(noise)) == len(noise)
