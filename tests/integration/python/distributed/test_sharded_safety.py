"""One of two ranks is killed, or runs out of disk, in the middle of a save."""

import pytest
from support.jobs.checkpoint.sharded_crashes import FAULTS, STEPS, break_saves


@pytest.mark.parametrize("faulty_rank", [0, 1])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("step", STEPS)
def test_a_whole_checkpoint_is_left(fork_server, step, fault, faulty_rank):
    count = fork_server.call(break_saves, STEPS[step], FAULTS[fault], faulty_rank, 4)
    assert count >= (4 if faulty_rank == 0 else 1)  # rank 0 also commits and prunes
