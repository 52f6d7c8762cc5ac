"""What torchdata's StatefulDataLoader needs in order to resume bit for bit.

A loader draws a seed whenever it starts to iterate, from its own generator or else from torch's.
One that resumes drew it before the checkpoint, so starting again must leave both where they were.
"""

from typing import Any

import torch

_GENERATOR = "_lowtide_generator"


def state_of(loader: Any) -> Any:
    state = loader.state_dict()
    # With workers the generator is ahead by what they have prefetched, and torchdata copes.
    if loader.generator is None or loader.num_workers > 0 or not isinstance(state, dict):
        return state
    return {**state, _GENERATOR: loader.generator.get_state()}


def load_state(loader: Any, state: Any) -> None:
    generator_state = state.pop(_GENERATOR, None) if isinstance(state, dict) else None
    loader.load_state_dict(state)

    def start_once() -> Any:
        del loader._get_iterator
        with torch.random.fork_rng(devices=[]):
            iterator = loader._get_iterator()
        if generator_state is not None and loader.generator is not None:
            loader.generator.set_state(generator_state.cpu())
        return iterator

    loader._get_iterator = start_once
