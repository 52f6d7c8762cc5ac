"""The generators of cards, when CUDA has not started at the resume."""

import lowtide
import pytest
import torch
from lowtide._distributed import rank_generators

pytestmark = [pytest.mark.usefixtures("fork_server"), pytest.mark.simulated]


def states():
    return [state.tolist() for state in torch.cuda.get_rng_state_all()]


def saving():
    torch.manual_seed(0)
    torch.randn(1000, device="cuda:1")
    lowtide.Checkpoints("run").save(1, {})
    return states()


def resuming(then):
    torch.manual_seed(1)
    torch.cuda.manual_seed(2)
    checkpoints = lowtide.Checkpoints("run")
    step = checkpoints.resume({})
    if then == "save":
        checkpoints.save(step + 1, {})
    if then == "seed":
        torch.manual_seed(3)
    assert not torch.cuda.is_initialized()
    torch.cuda.set_device(torch.cuda.device_count() - 1)
    return torch.cuda.initial_seed() if then == "seed" else states()


def test_the_cards_get_their_states_when_cuda_starts(card):
    two = card(1024, count=2)
    saved = two.call(saving)
    assert saved[0] != saved[1]
    assert two.call(resuming, "save") == two.call(resuming, None) == saved
    assert two.call(resuming, "seed") == 3
    assert card(1024).call(resuming, None) == [saved[1]]


def as_a_new_rank(seed):
    """A rank that saved no generators borrows those of one that did, the lender."""
    torch.cuda.manual_seed_all(0)
    lender = rank_generators.fingerprints()
    torch.cuda.manual_seed_all(seed)
    new_rank = rank_generators.NewRank(1, 1, rank_generators.fingerprints(), lender)
    new_rank.set_global_states(torch.load("run/step-000000001.pt")["__lowtide__"]["generators"])
    assert not torch.cuda.is_initialized()
    return states()[0], torch.cuda.initial_seed()


def test_a_new_rank_s_card_follows_the_lender_s_only_if_seeded_alike(card):
    two = card(1024, count=2)
    saved = two.call(saving)
    assert two.call(as_a_new_rank, 0) == (saved[1], 0)
    assert len({0, 1, 2, *(two.call(as_a_new_rank, seed)[1] for seed in (1, 2))}) == 5
