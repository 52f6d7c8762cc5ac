"""The simulated cards' memory, as torch, NVML and other processes see it."""

import ctypes
import os
import random
import signal
import subprocess

import pynvml
import pytest
import torch
from support.harness import MiB, python

pytestmark = pytest.mark.simulated


def empty(mib, device="cuda"):
    return torch.empty(mib * MiB, dtype=torch.uint8, device=device)


def use_by_process(index=0):
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    shares = {p.pid: p.usedGpuMemory for p in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)}
    assert pynvml.nvmlDeviceGetMemoryInfo(handle).used == sum(shares.values())
    return {pid: size / MiB for pid, size in shares.items()}


@pytest.mark.on_card(2000, name="L4", capability="8.9", multiprocessors=58)
def test_a_card_is_as_its_settings_say():
    card = torch.cuda.get_device_properties(0)
    assert (card.name, card.total_memory, card.major, card.minor) == ("L4", 2000 * MiB, 8, 9)
    assert (card.multi_processor_count, card.max_threads_per_multi_processor) == (58, 1536)
    pynvml.nvmlInit()
    assert pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{card.uuid}")) == "L4"
    assert torch.cuda.device_memory_used() == 0


@pytest.mark.on_card(1000, context_mib=300)
def test_a_context_and_each_allocation_cost_memory():
    assert torch.cuda.is_available()
    assert use_by_process() == {}
    assert torch.cuda.mem_get_info() == (700 * MiB, 1000 * MiB)
    everything = empty(700)
    assert use_by_process() == {os.getpid(): 1000}
    with pytest.raises(torch.OutOfMemoryError, match=r"this process has 1000\.00 MiB memory"):
        empty(1)
    del everything
    torch.cuda.empty_cache()
    assert use_by_process() == {os.getpid(): 300}


@pytest.mark.on_card(100, context_mib=300)
def test_a_context_that_does_not_fit_is_an_error():
    with pytest.raises(RuntimeError, match="CUDA error: out of memory"):
        empty(1)


def share_with_others(card):
    with card.another_process(100) as first, card.another_process(400) as second:
        mine = empty(100)
        assert use_by_process() == {first.pid: 200, second.pid: 500, os.getpid(): 200}
        with pytest.raises(torch.OutOfMemoryError, match=f"Process {second.pid} has 500.00 MiB"):
            empty(200)
        second.kill()
        second.wait()
        assert mine.nbytes + empty(200).nbytes == 300 * MiB
        assert use_by_process() == {first.pid: 200, os.getpid(): 400}


def test_processes_share_a_card_and_a_killed_one_frees_its_part(card, fork_server):
    shared = card(1000, context_mib=100)
    shared.call(share_with_others, shared)


@pytest.mark.on_card(1000, count=2)
def test_each_card_has_its_own_memory():
    values = torch.rand(100)
    assert values.to("cuda:0").to("cuda:1").cpu().equal(values)
    full = empty(700, "cuda:1")
    with pytest.raises(torch.OutOfMemoryError, match="GPU 1"):
        empty(100, full.device)
    assert empty(100, "cuda:0").device.index == 0
    assert [use_by_process(index)[os.getpid()] for index in (0, 1)] == [358, 956]


def cards_in_use(visible):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    assert torch.cuda.device_count() == torch._C._cuda_getDeviceCount()  # from NVML, and from CUDA
    kept = [empty(20 * (device + 1), device) for device in range(torch.cuda.device_count())]
    assert torch.cuda.is_available() == bool(kept)
    return [sum(use_by_process(index).values()) for index in range(3)]


@pytest.mark.parametrize(
    ("visible", "used"),
    [
        ("2,0", [40, 0, 20]),
        ("GPU-a1", [0, 20, 0]),
        ("1,7,0", [0, 20, 0]),
        ("0,0", [0, 0, 0]),
        ("-1", [0, 0, 0]),
        ("", [0, 0, 0]),
    ],
)
def test_visible_devices_choose_cards_for_cuda_but_not_for_nvml(card, fork_server, visible, used):
    assert card(1000, count=3, context_mib=0).call(cards_in_use, visible) == used


def status_of_a_fork(action):
    if (pid := os.fork()) == 0:
        os._exit(action())
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.mark.on_card(1000)
def test_neither_the_cpu_nor_a_fork_can_reach_device_memory():
    values = torch.ones(100).cuda()
    address = ctypes.c_void_p(values.data_ptr())
    assert status_of_a_fork(lambda: ctypes.string_at(address, 1)[0]) == -signal.SIGSEGV
    assert status_of_a_fork(lambda: ctypes.CDLL(None).cudaFree(address)) == 3  # not initialised
    assert status_of_a_fork(lambda: list(use_by_process()) == [os.getppid()]) == 1
    assert values.cpu().sum() == 100


@pytest.mark.on_card(1000)
def test_copies_and_fills_change_exactly_their_own_bytes():
    generator, size = random.Random(0), 16 * MiB
    expected, actual = torch.zeros(size, dtype=torch.uint8), empty(16)
    for step in range(200):
        length = generator.choice([1, 5000, 2 * MiB, 5 * MiB + 1])
        low, high = (half + generator.randrange(size // 2 - length) for half in (0, size // 2))
        to, source = (slice(at, at + length) for at in generator.sample([low, high], 2))
        if step % 5 == 4:
            expected[to] = actual[to] = torch.full([length], step, dtype=torch.uint8)
        elif step % 2:
            expected[to], actual[to] = expected[source], actual[source]
        else:
            expected[to] = value = generator.choice([0, 0, 7])
            address = ctypes.c_void_p(actual[to].data_ptr())
            assert ctypes.CDLL(None).cudaMemset(address, value, ctypes.c_size_t(length)) == 0
        if step % 10 == 0:
            assert actual.cpu().equal(expected)


def test_the_driver_s_own_pool_serves_as_torch_s_allocator(card):
    code = """
        import torch
        kept = torch.ones(2**20).cuda()
        torch.empty(2**20, device="cuda")
        print(torch.cuda.memory_allocated() >> 20, torch.cuda.max_memory_allocated() >> 20)
        torch.empty(2**28, device="cuda")
    """
    env = card(1000, allocator="backend:cudaMallocAsync").env
    result = subprocess.run(python(code), env=env, capture_output=True, text=True)
    assert result.stdout == "4 8\n"
    assert "OutOfMemoryError: Allocation on device" in result.stderr


@pytest.mark.on_card(80 * 1024)
def test_addresses_are_used_again():
    for _ in range(100):  # 7 TiB in all
        empty(70 * 1024)
        torch.cuda.empty_cache()
    assert torch.cuda.memory_stats()["segment.all.allocated"] == 100


@pytest.mark.parametrize(("name", "value"), [("MIB", "24G"), ("COUNT", "0"), ("CAPABILITY", "80")])
def test_a_bad_setting_is_named(card, name, value):
    start = python("import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)")
    env = card().env | {f"SIMULATED_GPU_{name}": value}
    result = subprocess.run(start, env=env, capture_output=True, text=True)
    assert result.returncode != 0
    assert f"SIMULATED_GPU_{name} is '{value}', but must be" in result.stderr


def test_a_failure_of_the_simulation_is_named(card):
    code = """
        import ctypes, resource
        driver = ctypes.CDLL("libcuda.so.1")
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        driver.ncclGetUniqueId(ctypes.create_string_buffer(128))
    """
    result = subprocess.run(python(code), env=card().env, capture_output=True, text=True)
    assert "simulated GPU: cannot make a file for NCCL's ranks: Too many open" in result.stderr


@pytest.mark.on_card(1000)
def test_a_paged_optimizer_s_state_takes_no_room():
    from bitsandbytes.optim import PagedAdamW32bit

    weight = torch.zeros(2**26, device="cuda", requires_grad=True)
    weight.grad = torch.zeros_like(weight)
    optimizer = PagedAdamW32bit([weight])
    optimizer.step()
    assert optimizer.state[weight]["state2"].is_paged
    assert torch.cuda.max_memory_allocated() == 2 * weight.nbytes


def test_a_job_ends_cleanly_before_its_autograd_thread_is_done(card):
    """On a busy machine, that thread may still be releasing the last step's graph. Here a hook
    keeps it in Python."""
    code = """
        import threading, time, torch
        has_begun = threading.Event()

        def linger(gradient):
            has_begun.set()
            while True:
                time.sleep(0.001)

        weight = torch.ones(1, device="cuda", requires_grad=True)
        weight.register_hook(linger)
        threading.Thread(target=weight.sum().backward, daemon=True).start()
        has_begun.wait()
    """
    env = card().env | {"TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT": "0"}
    result = subprocess.run(python(code), env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_any_other_thread_still_exits(card):
    code = """
        import ctypes
        libc, thread, result = ctypes.CDLL(None), ctypes.c_void_p(), ctypes.c_void_p()
        libc.pthread_create(ctypes.byref(thread), None, libc.pthread_exit, ctypes.c_void_p(7))
        libc.pthread_join(thread, ctypes.byref(result))
        print(result.value)
    """
    assert subprocess.check_output(python(code), env=card().env, timeout=60) == b"7\n"
