"""Running out of GPU memory under cudaMallocAsync, which replaces torch's caching allocator."""

from support.harness import MiB, job


def test_a_failure_that_no_observer_hears_of_has_an_account(watch, card):
    env = card(2048, allocator="backend:cudaMallocAsync").env
    run = watch(*job("gpu/accounted", "fails_in_forward"), env=env)
    account = run.records("gpu_account")[-1]
    assert (account["moment"], account["requested"]) == ("oom", 128 * MiB)
    assert account["owners"][0]["holder"] == "model.layers[*].mlp"
