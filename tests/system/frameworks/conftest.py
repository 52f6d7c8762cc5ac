"""Fixtures that the frameworks' tests share."""

import os
import sys
from types import SimpleNamespace

import pytest
from support.frameworks import call_as_rank
from support.harness import free_port


@pytest.fixture
def alarm(monkeypatch):
    """Makes should_stop() true while `alarm.is_on` is set, as the probe would."""
    alarm = SimpleNamespace(is_on=False)
    probe = SimpleNamespace(
        should_stop=lambda: alarm.is_on, begin_phase=lambda _: lambda: None, stop=lambda: None
    )
    monkeypatch.setitem(sys.modules, "_lowtide_probe", probe)
    return alarm


@pytest.fixture
def on_two_ranks(fork_server):
    """Calls `work(rank)` on each rank, in the environment that torchrun would give."""
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    env |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    env |= {"GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": "test", "GLOO_SOCKET_IFNAME": "lo"}

    def on_two_ranks(work):
        return fork_server.call_each(call_as_rank, [(0, work), (1, work)], env=env)

    return on_two_ranks


@pytest.fixture
def offline_ultralytics(monkeypatch):
    """Ultralytics reads these on import, so a test imports it afterwards."""
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", os.getcwd())
