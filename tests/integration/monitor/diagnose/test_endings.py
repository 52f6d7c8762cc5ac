"""Why a job ended, where that needs no real memory limit. test_real_kernel.py has the rest."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.harness import (
    DATA,
    LOWTIDE,
    GiB,
    MiB,
    job,
    lowtide,
    python,
    report_of,
    torchrun,
    wait_until,
)


def verdict(run):
    return run.report["outcome"], run.report["ending"]["cause"]


@pytest.fixture
def journal(tmp_path, monkeypatch):
    """Puts a script in the place of journalctl."""

    def journal(script):
        program = tmp_path / "bin" / "journalctl"
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")

    return journal


def test_a_plain_exit_has_nothing_to_explain(watch):
    for code in (0, 3):
        run = watch("sh", "-c", f"exit {code}", expect=code)
        assert run.report["ending"] is None
        assert "PROBLEM" not in run.stderr


@pytest.mark.parametrize(
    ("script", "outcome"), [("kill -9 $$", "killed"), ("sh -c 'kill -9 $$'; exit $?", "exited")]
)
def test_sigkill_alone_is_not_an_oom_kill(watch, script, outcome):
    run = watch("sh", "-c", script, expect=137)
    assert verdict(run) == (outcome, "sigkill")
    assert "OOM" not in run.stderr


def test_an_exception_is_reported_in_every_format_without_its_secret(watch):
    Path("train.py").write_text(
        "import json, os\n"
        "def configure():\n"
        "    try: json.loads('{')\n"
        "    except ValueError: raise KeyError(os.environ['WHY'])\n"
        "configure()\n"
    )
    environment = os.environ | {"WHY": "<b>no</b> token=hunter2 \x1b[2J"}
    run = watch(sys.executable, "train.py", expect=1, env=environment)
    assert verdict(run) == ("exited", "exception")
    exception = run.report["ending"]["exception"]
    assert (exception["type"], exception["function"]) == ("KeyError", "configure")
    assert exception["line"].endswith("train.py:4")
    assert exception["causes"][0].startswith("json.decoder.JSONDecodeError: ")
    assert "hunter2" not in run.recording.read_text()
    for form in ("text", "markdown", "html"):
        report = lowtide("report", run.folder, "--format", form).stdout
        assert "train.py:4" in report
        assert "token=***" in report
        assert form != "html" or "<b>no" not in report


def test_an_exception_has_the_phase_that_it_ended(watch):
    code = """
        import lowtide
        with lowtide.phase("validation"):
            raise ValueError("x" * 100_000)
    """
    ending = watch(*python(code), expect=1).report["ending"]
    assert ending["phase"] == "validation"
    assert len(ending["exception"]["message"]) < 2000


def test_a_secret_in_a_failed_command_is_masked(watch):
    code = "import os, subprocess; subprocess.check_call(['false', '--token', os.environ['T']])"
    run = watch(*python(code), expect=1, env=os.environ | {"T": "hunter2"})
    assert "'--token', '***'" in run.report["ending"]["exception"]["message"]
    assert "hunter2" not in run.recording.read_text()


def test_a_child_s_failure_does_not_explain_a_signal(watch):
    child = shlex.join(python("raise RuntimeError('CUDA error: out of memory')"))
    assert verdict(watch("sh", "-c", f"{child}; kill -9 $$", expect=137)) == ("killed", "sigkill")


def test_a_worker_s_sigkill_is_reported_and_is_not_an_oom_kill(watch):
    code = """
        import os, torch
        torch.multiprocessing.set_start_method("fork")
        for _ in torch.utils.data.DataLoader(
            range(9), num_workers=1, collate_fn=lambda _: os.kill(os.getpid(), 9)
        ):
            pass
    """
    assert verdict(watch(*python(code), expect=1)) == ("exited", "sigkill")


def test_an_exception_that_the_job_outlives_is_not_its_ending(watch):
    run = watch("sh", "-c", f"{sys.executable} -c 1/0; true")
    assert (run.report["outcome"], run.report["ending"]) == ("exited", None)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_s_exception_is_reported_and_its_traceback_is_unchanged(watch, method):
    command = job("monitor/failing", "fail_in_a_child", method)
    run = watch(*command, expect=1)
    assert run.report["ending"]["exception"]["function"] == "divide"
    unwatched = subprocess.run(command, capture_output=True, text=True).stderr
    if sys.version_info < (3, 11):  # where a frame cannot take itself out of a traceback
        unwatched = unwatched[unwatched.rindex("  File") :]
    assert unwatched in run.stderr


@pytest.mark.parametrize("how", ["leak_descriptors", "keep_batches"])
def test_exhausted_descriptors(watch, how):
    run = watch(*job("monitor/failing", how), expect=1)
    assert verdict(run) == ("exited", "descriptors")
    use = run.report["ending"]["descriptors"]
    assert use["limit"] == (40 if how == "leak_descriptors" else 100)
    assert use["open"] == 40 or how == "keep_batches"  # the exception frees the batches


def test_a_bus_error_with_room_in_dev_shm_is_not_blamed_on_dev_shm(watch):
    assert verdict(watch("sh", "-c", "kill -BUS $$", expect=135)) == ("killed", "sigbus")


def test_torch_s_error_for_a_full_dev_shm_is_recognised(watch):
    error = "unable to write to file </torch_7_1_0>: No space left on device (28)"
    run = watch(*python(f"raise RuntimeError({error!r})"), expect=1)
    assert verdict(run) == ("exited", "shm-full")
    assert (
        verdict(watch(*python("open('/dev/full', 'wb', 0).write(b'x')"), expect=1))[1]
        == "exception"
    )


@pytest.mark.parametrize("how", ["", "_when_spawned", "_on_record"])
def test_a_gpu_oom_has_its_figures_and_holders(watch, card, how):
    command = job("monitor/failing", "fill_the_device" + how)
    if how == "_on_record":
        command = torchrun(command, "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1")
    run = watch(*command, expect=1, env=card(1024).env)
    assert verdict(run) == ("gpu-oom", "gpu-oom")
    ending = run.report["ending"]
    assert ending["gpu"]["requested_bytes"] == 2 * GiB
    assert ending["gpu"]["reserved_bytes"] == 40 * MiB
    holder = {"holder": "activations", "bytes": 32 * MiB}
    assert ending["gpu"]["holders"][0] == holder
    assert ending["victim"]["rank"] == (1 if how == "_on_record" else None)


@pytest.mark.parametrize(
    ("error", "reserved"),
    [
        ("CUDA error: out of memory", None),
        (
            "CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 16.00 GiB total capacity; "
            "14.00 GiB already allocated; 3.00 MiB free; 15.00 GiB reserved in total by PyTorch)",
            15 * GiB,
        ),
    ],
)
def test_other_wordings_of_a_gpu_oom(watch, error, reserved):
    run = watch(*python(f"raise RuntimeError({error!r})"), expect=1)
    assert verdict(run) == ("gpu-oom", "gpu-oom")
    assert run.report["ending"]["gpu"]["reserved_bytes"] == reserved


@pytest.mark.parametrize(("victim", "outcome"), [("$$", "oom-killed"), ("1", "killed")])
def test_earlyoom_is_blamed_only_if_it_names_the_job(watch, journal, victim, outcome):
    journal(
        'echo "$(date +%s.%N) host earlyoom[5]: sending SIGTERM to process $(cat pid) uid 0 '
        '\\"sh\\": oom_score 900, VmRSS 7 MiB, cmdline \\"sh private\\""'
    )
    run = watch("sh", "-c", f"echo {victim} > pid; sleep 1; kill $$", expect=143)
    assert run.report["outcome"] == outcome
    assert ("earlyoom killed" in run.stderr) == (outcome == "oom-killed")
    assert "private" not in run.recording.read_text()


def test_a_journal_that_hangs_does_not_block_lowtide(watch, journal):
    journal("exec sleep 600")
    assert verdict(watch("sh", "-c", "kill -9 $$", expect=137)) == ("killed", "sigkill")


@pytest.fixture
def lost(start):
    """The records of a run whose watcher was killed with it."""
    process = start(LOWTIDE, "run", "-o", "lost", "--", "sleep", "600")
    recording = Path("lost/recording.jsonl")
    wait_until(lambda: recording.exists() and recording.read_text().count('"sample"') > 2)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return [json.loads(line) for line in recording.read_text().split("\n")[:-1]]


def reported(records, **system):
    records[0]["system"] |= system
    Path("recording.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return report_of(".")


def test_a_lost_run_tells_a_killed_watcher_from_a_restart(lost, journal):
    journal("true")
    assert reported(lost)["ending"]["rebooted"] is False
    assert "in the last seconds" in lowtide("report", ".").stdout
    assert reported(lost, boot_id="ab" * 16)["ending"]["rebooted"] is True
    journal("touch asked")
    assert reported(lost, host="elsewhere")["ending"]["rebooted"] is None
    assert not Path("asked").exists()


def test_a_lost_run_is_explained_by_the_journal_of_its_own_boot(lost, journal):
    [lookout] = [record for record in lost if record["type"] == "lookout"]
    lookout["cgroup"] = "/user.slice/tab-1.scope"
    journal(
        f'case "$*" in *--boot={"ab" * 16}*) echo "$(date +%s) host systemd-oomd[5]: Killed '
        '/user.slice/tab-1.scope due to memory pressure for /user.slice being 71% > 50%";; esac'
    )
    assert reported(lost)["ending"]["cause"] == "lost"
    report = reported(lost, boot_id="ab" * 16)
    assert (report["outcome"], report["ending"]["cause"]) == ("lost", "systemd-oomd")
    lookout["cgroup"] = "/user.slice/tab-12.scope"
    assert reported(lost)["ending"]["cause"] == "lost"


def test_a_recording_from_windows_gets_advice_and_quotes_for_windows():
    """Recorded under Wine, where the job raised error 1455 itself."""
    report = report_of(DATA / "format-1-windows")
    assert (report["ending"]["cause"], report["nodes"][0]["os"]) == ("commit-limit", "windows")
    assert "page file" in report["ending"]["remedy"]
    assert report["swap_peak_bytes"] is None
    text = lowtide("report", DATA / "format-1-windows", "--format", "markdown").stdout
    assert 'train.bat --output "*** model"' in text
    assert not [word for word in ("/dev/shm", "kernel", "cgroup", "ulimit") if word in text]
