"""The figures from NVML, against jobs whose GPU memory is known."""

import os
from pathlib import Path

import pytest
from support.harness import (
    BUILD,
    GiB,
    MiB,
    lowtide,
    python,
)

# Each job holds its memory for only a few of the watcher's readings.
pytestmark = pytest.mark.serial


def with_fake_nvml(**variables):
    return os.environ | {"LD_LIBRARY_PATH": str(BUILD / "fake_nvml"), **variables}


def test_a_driver_that_hides_pids_or_figures(watch):
    environment = with_fake_nvml(FAKE_NVML_PID_FILE="pid")
    run = watch("sh", "-c", "echo $$ > pid; sleep 1.5", env=environment)
    assert run.report["gpu_peak_bytes"] == 2 * GiB
    assert run.report["versions"]["nvidia-driver"] == "580.1"
    gpus = [(gpu["total_bytes"], gpu["job_bytes"]) for gpu in run.report["nodes"][0]["gpus"]]
    assert gpus == [(80 * GiB, 2 * GiB), (None, None)]

    Path("pid").unlink()  # as in a container, where the driver lists the host's pids
    assert watch("sleep", "0.2", env=environment).report["gpu_peak_bytes"] is None


def test_a_mig_instance_takes_the_place_of_its_card(watch):
    environment = with_fake_nvml(FAKE_NVML_PID_FILE="pid", FAKE_NVML_MIG="1")
    run = watch("sh", "-c", "echo $$ > pid; sleep 1.5", env=environment)
    gpus = {gpu["uuid"]: gpu["job_bytes"] for gpu in run.report["nodes"][0]["gpus"]}
    assert gpus == {"MIG-2": 2 * GiB, "GPU-1": None}


@pytest.mark.parametrize("function", ["nvmlInit_v2", "nvmlDeviceGetMemoryInfo"])
def test_a_driver_that_hangs_holds_up_nothing(watch, function):
    environment = with_fake_nvml(FAKE_NVML_HANG=function)
    command = python("import time; data = b'x' * (200 << 20); time.sleep(60)")
    run = watch(*command, flags=["--limit=100M"], expect=124, env=environment)
    assert run.report["outcome"] == "over-limit"


@pytest.mark.simulated
def test_in_a_container_the_job_s_own_card_and_processes_are_told_apart(watch, card):
    code = """
        import os, time
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,GPU-a0"
        import torch
        held, taken = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(taken[1])
            kept = torch.empty(2**30, dtype=torch.uint8, device="cuda:1")
            for _ in range(30):
                torch.ones(1, device="cuda:1", requires_grad=True).sum().backward()
                time.sleep(0.1)
            os.write(held[1], b"!")
            os.read(taken[0], 1)
            os._exit(0)
        os.close(held[1])
        os.read(held[0], 1)
        torch.empty(3 * 2**30, dtype=torch.uint8, device="cuda:1")
    """
    shared = card(4096, count=3, context_mib=100, pid_offset=50_000_000)
    with shared.another_process(1500):
        run = watch(*python(code), env=shared.env, expect=1)
    gpus = run.report["nodes"][0]["gpus"]
    assert [gpu["job_bytes"] for gpu in gpus] == [GiB + 2 * MiB, None, None]
    account = run.records("gpu_account")[-1]
    assert account["context"] == 100 * MiB
    others = [(other["bytes"] // MiB, "in_job" in other) for other in account["neighbours"]]
    assert others == [(1600, False), (1126, True)]
    assert lowtide("report", run.folder, "--format=markdown").stdout.count("Simulated GPU, 4") == 1


@pytest.mark.simulated
def test_nvml_is_read_by_device_and_process(watch, card):
    code = """
        import ctypes, time
        cuda, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert cuda.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(900 << 20)) == 0
        time.sleep(2.5)
    """
    shared = card(4096, count=2, context_mib=100)
    with shared.another_process(500):
        report = watch(*python(code), env=shared.env | {"CUDA_VISIBLE_DEVICES": "1"}).report
    assert report["gpu_peak_bytes"] == 1000 * MiB
    gpus = [(gpu["total_bytes"], gpu["job_bytes"]) for gpu in report["nodes"][0]["gpus"]]
    assert gpus == [(4 * GiB, None), (4 * GiB, 1000 * MiB)]


def test_the_memory_of_torch_s_tensors_on_a_gpu_is_recorded(watch, card):
    code = """
        import time, torch
        weight = torch.ones(2**28, device="cuda", requires_grad=True)
        weight.sum().backward()
        time.sleep(2)
    """
    run = watch(*python(code), env=card(4096).env)
    assert run.report["gpu_peak_bytes"] >= GiB
    assert max(message.get("gpu_allocated", 0) for message in run.records("probe")) >= GiB
