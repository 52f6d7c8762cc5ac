"""How tensors cross the bus: the counts, and the order of the copies on the simulated GPU.

That GPU lets a copy land as late as CUDA allows, so a missing wait gives wrong values.
"""

import os
import sys
from pathlib import Path

import lowtide
import pytest
import torch
import torch.distributed as dist
from lowtide._io import transfers
from support import gpu
from support.fork_server import call_each
from support.harness import MiB
from support.tensors import FORMATS, assert_same, stock_load
from torch import nn

BF16, F32, F64 = torch.bfloat16, torch.float32, torch.float64
SIZE = 48 * MiB
SHAPES = [(2048, 2048), (2048,), (1000, 3000), (3, 5), (5 * MiB,)]


def model_of(seed, dtype=torch.float32):
    torch.manual_seed(seed)
    return nn.ParameterList(torch.rand(shape, dtype=dtype) for shape in SHAPES)


def on_cpu(model):
    return {name: tensor.cpu() for name, tensor in model.state_dict().items()}


def save(model):
    return lambda: lowtide.save(model, "x.safetensors")


def load(model):
    lowtide.save(model, "x.pt")
    return lambda: lowtide.load("x.pt", into=model)


def resume(model):
    model.norm = nn.BatchNorm1d(8).cuda()
    model.register_buffer("table", torch.ones(8).cuda(), persistent=False)
    lowtide.Checkpoints("run").save(1, {"model": model})
    return lambda: lowtide.Checkpoints("run").resume({"model": model})


def update(model):
    model.norm = nn.BatchNorm1d(8).cuda()
    return lowtide.EMA(model, device="cpu").update


def validating(**options):
    def validate():
        with lowtide.validation(**options):
            pass

    return validate


def park(model):
    return validating(park=model)


def park_on_disk(model):
    return validating(park=model, park_to="tmp")


def swap(model):
    model.norm = nn.BatchNorm1d(8).cuda()
    return validating(ema=lowtide.EMA(model, device="cpu"))


@pytest.mark.simulated
@pytest.mark.on_card(1024)
@pytest.mark.parametrize(
    ("prepare", "crossings"),
    [(save, 1), (load, 1), (resume, 1), (update, 1), (park, 2), (park_on_disk, 2), (swap, 4)],
)
def test_each_byte_crosses_once_through_a_few_reused_pinned_buffers(prepare, crossings):
    work = prepare(model_of(0).cuda())
    for _ in range(2):
        with gpu.counting() as counted:
            work()
        assert counted.pageable_copies == 0
        assert counted.bytes_copied == pytest.approx(crossings * SIZE, abs=crossings * MiB)
        assert counted.waits <= crossings * 2 * SIZE / transfers.BUFFER_BYTES
    assert torch.cuda.host_memory_stats()["allocated_bytes.peak"] <= 16 * MiB


@pytest.mark.simulated
@pytest.mark.on_card(1024)
def test_small_tensors_share_a_wait():
    state = {str(number): torch.full((100,), number).cuda() for number in range(1000)}
    with gpu.counting() as counted:
        lowtide.save(state, "x.safetensors")
        loaded = lowtide.load("x.safetensors", device="cuda")
    assert counted.waits == 4
    assert [tensor.cpu()[0] for _, tensor in sorted(loaded.items(), key=lambda i: int(i[0]))] == [
        *range(1000)
    ]


@pytest.mark.on_card(1024)
@pytest.mark.parametrize("path", FORMATS)
def test_casts_and_channels_last_need_no_memory_on_the_gpu(path):
    weight = torch.rand(600, 300, 3, 3).contiguous(memory_format=torch.channels_last)
    state = {"first": torch.rand(3), "weight": weight.cuda(), "last": torch.rand(3)}
    lowtide.save(state, path, dtype=torch.bfloat16)
    lowtide.load(path, into=state)
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    assert stock_load(path)["weight"].equal(weight.bfloat16())
    assert state["weight"].cpu().equal(weight.bfloat16().float())


@pytest.mark.on_card(1024)
@pytest.mark.parametrize(("weights", "shadow"), [(BF16, F32), (F32, BF16), (F64, BF16), (F32, F64)])
def test_an_average_on_the_cpu_is_the_same_wherever_the_weights_are(weights, shadow):
    models = model_of(0, weights), model_of(0, weights).cuda()
    emas = [lowtide.EMA(model, decay=0.9, device="cpu", dtype=shadow) for model in models]
    for model, ema in zip(models, emas, strict=True):
        model.load_state_dict(model_of(1, weights).state_dict())
        ema.update()
    assert_same(*(ema.weights() for ema in emas))


@pytest.mark.on_card(1024)
def test_weights_that_the_kernel_cannot_read_do_not_overwrite_those_that_it_is_reading():
    os.environ["LOCAL_WORLD_SIZE"] = "1000"  # so only the caller's thread works, and late
    torch.set_num_threads(1)
    weights = torch.full((100,), 3.0), torch.rand(4 * MiB, dtype=F64)
    ema = lowtide.EMA(nn.ParameterList(weights).cuda(), decay=0.5, device="cpu")
    ema.update()
    assert ema.weights()["0"].equal(weights[0])


@pytest.mark.on_card(1024)
def test_conjugate_and_negative_views_are_saved_with_their_signs():
    values = torch.randn(1000, dtype=torch.cfloat)
    views = {"conjugate": values.cuda().conj(), "negative": torch._neg_view(values.cuda())}
    lowtide.save(views, "x.safetensors")
    expected = {"conjugate": values.conj().resolve_conj(), "negative": -values}
    assert_same(stock_load("x.safetensors"), expected)


@pytest.mark.simulated
@pytest.mark.on_card(1024)
def test_slices_with_gaps_take_no_pageable_copy():
    state = {"turned": torch.empty(2048, 1024, device="cuda").t()}
    with gpu.counting() as counted:
        lowtide.save(state, "x.safetensors")
        lowtide.load("x.safetensors", into=state)
    assert (counted.pageable_copies, counted.bytes_copied) == (0, 16 * MiB)


@pytest.mark.on_card(1024)
def test_an_average_on_a_nearly_full_gpu_is_updated_in_smaller_slices():
    ema = lowtide.EMA(model_of(0, BF16).cuda())
    spare, ballast = torch.empty(MiB, device="cuda"), []
    with pytest.raises(torch.OutOfMemoryError):  # noqa: PT012
        while True:
            ballast.append(torch.empty(MiB, device="cuda"))
    del spare
    ema.update()
    assert ema.state_dict()["updates"] == 1


@pytest.mark.simulated
@pytest.mark.on_card(2048)
def test_an_fp32_average_of_bf16_weights_takes_two_launches_a_tensor():
    shapes = [(2048, 2048), (2048,)] * 32
    model = nn.ParameterList(torch.empty(s, dtype=torch.bfloat16, device="cuda") for s in shapes)
    ema = lowtide.EMA(model)
    with gpu.counting() as counted:
        ema.update()
    assert (counted.launches <= 2 * len(shapes), counted.waits) == (True, 0)


@pytest.mark.on_card(1024)
def test_a_save_goes_on_if_no_memory_can_be_pinned():
    def refuse_pinning(*arguments, pin_memory=False, **options):
        if pin_memory:
            raise torch.OutOfMemoryError("CUDA error: out of memory")
        return empty(*arguments, **options)

    empty, torch.empty = torch.empty, refuse_pinning
    lowtide.save(model_of(0).cuda(), "x.safetensors")
    assert_same(on_cpu(lowtide.load("x.safetensors", into=model_of(1).cuda())), on_cpu(model_of(0)))


@pytest.mark.simulated
@pytest.mark.on_card(1024, count=2)
def test_a_job_on_the_second_gpu_gets_no_context_on_the_first():
    model = model_of(0).to("cuda:1")
    load(model)()
    assert not torch._C._cuda_hasPrimaryContext(0)


# Each of the next functions returns whether the values came out right.


def a_save_sees_what_was_queued_before_it():
    weight, newer = torch.zeros(MiB).cuda(), torch.rand(MiB).pin_memory()
    weight.copy_(newer, non_blocking=True)
    lowtide.save({"weight": weight}, "x.safetensors")
    return stock_load("x.safetensors")["weight"].equal(newer)


def a_load_follows_what_was_queued_before_it():
    lowtide.save(saved := {"weight": torch.rand(MiB)}, "x.safetensors")
    weight, older = torch.zeros(MiB).cuda(), torch.ones(MiB).pin_memory()
    weight.copy_(older, non_blocking=True)
    lowtide.load("x.safetensors", into={"weight": weight})
    return weight.cpu().equal(saved["weight"])


def the_next_step_cannot_change_what_an_average_reads():
    model = nn.ParameterList([torch.ones(MiB).cuda()])
    ema = lowtide.EMA(model, decay=0, device="cpu")
    model[0].data.copy_(latest := torch.rand(MiB))
    ema.update()
    model[0].data.copy_(torch.zeros(MiB))
    return ema.weights()["0"].equal(latest)


def the_next_step_follows_a_load():
    lowtide.save({"weight": torch.rand(MiB)}, "x.safetensors")
    weight = torch.zeros(MiB).cuda()
    lowtide.load("x.safetensors", into={"weight": weight})
    weight.copy_(stepped := torch.ones(MiB))
    torch.cuda.synchronize()
    return weight.cpu().equal(stepped)


def a_buffer_is_not_reused_before_its_copy_has_landed():
    lowtide.save(saved := {"weight": torch.rand(8 * MiB)}, "x.safetensors")
    return lowtide.load("x.safetensors", device="cuda")["weight"].cpu().equal(saved["weight"])


def remove_wait(caller):
    """Removes the wait that the method of `transfers` with this name relies on.

    `_enqueue` waits for a stream. The others wait for an event, through `_Buffer.finish`.
    """
    if caller == "_enqueue":
        torch.cuda.Stream.wait_stream = lambda *_: None
    wait = torch.cuda.Event.synchronize
    torch.cuda.Event.synchronize = lambda e: sys._getframe(2).f_code.co_name == caller or wait(e)


ORDERS = [
    (a_save_sees_what_was_queued_before_it, "_enqueue"),
    (a_load_follows_what_was_queued_before_it, "_enqueue"),
    (the_next_step_cannot_change_what_an_average_reads, "_read_oldest"),
    (the_next_step_follows_a_load, "__exit__"),
    (a_buffer_is_not_reused_before_its_copy_has_landed, "next"),
]


@pytest.mark.on_card(1024)
@pytest.mark.parametrize("on_a_side_stream", [False, True])
@pytest.mark.parametrize("is_right", [is_right for is_right, _ in ORDERS])
def test_the_order_holds(is_right, on_a_side_stream):
    with torch.cuda.stream(torch.cuda.Stream() if on_a_side_stream else None):
        assert is_right()


@pytest.mark.simulated
@pytest.mark.on_card(1024)
@pytest.mark.parametrize(("is_right", "wait"), ORDERS)
def test_the_order_breaks_without_its_wait(is_right, wait):
    remove_wait(wait)
    assert not is_right()


def saving_under_ddp(rank):
    dist.init_process_group("gloo", f"file://{Path.cwd()}/tmp/store", rank=rank, world_size=2)
    state = {"model": model_of(0).cuda(), "own": torch.full((4,), rank).cuda()}
    with gpu.counting() as counted:
        lowtide.Checkpoints("run").save(1, state)
    assert counted.bytes_copied == pytest.approx(0 if rank else SIZE, abs=MiB)
    assert torch.cuda.max_memory_allocated() <= torch.cuda.memory_allocated() + 12 * MiB
    state["own"].copy_(torch.zeros(4, dtype=torch.int64))
    lowtide.Checkpoints("run").resume(state)
    assert state["own"].tolist() == [rank] * 4
    lowtide.Checkpoints("other").save(1, {"joined": lowtide.concat([state["own"]] * 2)})


@pytest.mark.simulated
def test_no_rank_copies_its_state_only_to_compare_it(card, fork_server):
    call_each(saving_under_ddp, [(0,), (1,)], env=card(1024).variables)


def polling_under_nccl(rank):
    """Returns the first call that said to stop."""
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{Path.cwd()}/tmp/store", rank=rank, world_size=3)
    store = dist.distributed_c10d._get_default_store()
    store.compare_set("lowtide/attempt", "", "earlier 1")
    store.set("lowtide/earlier/stop/number", "-1")
    answers = []
    wishes = lambda: rank == 1 and len(answers) >= 20  # noqa: E731
    sys.modules["_lowtide_probe"] = type("Probe", (), {"should_stop": wishes})
    with gpu.counting() as counted:
        while sum(answers) < 3:
            answers.append(lowtide.should_stop())
    assert (counted.waits, counted.launches, counted.bytes_copied) == (0, 0, 0)
    assert answers[-3:] == [True] * 3
    return answers.index(True)


@pytest.mark.simulated
def test_ranks_agree_when_to_stop_without_waiting_for_their_gpus(card, fork_server):
    ranks = [(rank,) for rank in range(3)]
    (first,) = set(call_each(polling_under_nccl, ranks, env=card(1024, count=3).variables))
    assert first >= 20
