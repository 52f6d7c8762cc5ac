"""The job, its terminal and its scheduler behave as they do without lowtide."""

import os
import pty
import resource
import select
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.harness import LOWTIDE, lowtide, python, report_of, state_of, wait_until

COUNT_SIGNALS = """
    import os, signal, sys
    wanted = int(sys.argv[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, [wanted])
    print("ready", os.getpid(), flush=True)
    signal.sigwait([wanted])
    count = 1
    while signal.sigtimedwait([wanted], 0.5):
        count += 1
    print("got", count, "in all")
    sys.exit(7)
"""


def test_streams_and_the_exit_code_pass_through():
    data = bytes(range(256)) * 1000
    command = [LOWTIDE, "run", "--", "sh", "-c", "cat; echo warning >&2; exit 42"]
    result = subprocess.run(command, input=data, capture_output=True)
    assert (result.returncode, result.stdout) == (42, data)
    assert b"warning\n" in result.stderr
    assert (report_of()["outcome"], report_of()["exit_code"]) == ("exited", 42)


def test_arguments_pass_through(watch):
    arguments = ["", "--", "--help", "-o", "[a,b]", "++", "a b", "é"]
    assert watch("printf", "%s\n", *arguments).stdout.split("\n")[:-1] == arguments


def test_death_by_signal_is_128_plus_the_signal(watch):
    report = watch("sh", "-c", "kill -KILL $$", expect=137).report
    assert (report["outcome"], report["signal"], report["exit_code"]) == ("killed", 9, None)


def test_the_job_inherits_what_lowtide_did_and_nothing_more(watch):
    def unusual():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 400))
        os.close(0)

    for command in (
        ["grep", "-E", "Sig(Blk|Ign)|NSpgid|open files", "/proc/self/status", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
    ):
        unwatched = subprocess.check_output(command, text=True, preexec_fn=unusual)
        assert watch(*command, preexec_fn=unusual).stdout == unwatched


def test_a_reader_sees_the_job_close_its_stdout(start):
    process = start(LOWTIDE, "run", "--", "sh", "-c", "exec >&-; sleep 600")
    assert process.stdout.read() == ""
    assert process.poll() is None


def test_lowtide_ends_with_the_job_and_leaves_its_daemon_alone(start):
    process = start(LOWTIDE, "run", "--", "sh", "-c", "sleep 600 & echo $!")
    assert process.wait() == 0
    daemon = int(process.stdout.readline())
    assert state_of(daemon) in "SR"
    assert f"lowtide attach {daemon}" in report_of()["notices"][-1]


def test_the_exit_code_survives_a_broken_stderr(start):
    process = start(LOWTIDE, "run", "--", "sh", "-c", "sleep 0.3; exit 5")
    process.stderr.close()
    assert process.wait() == 5


@pytest.mark.parametrize("room", [0, 3000])
def test_the_job_goes_on_when_the_disk_fills(room):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    result = lowtide("run", "--", "sh", "-c", "sleep 1; echo done; exit 3", preexec_fn=limit_files)
    assert (result.returncode, result.stdout) == (3, "done\n")
    assert result.stderr.count("the recording may be incomplete") == 1
    assert "Exited with code 3" in result.stderr


def test_the_job_goes_on_when_sampling_fails():
    code = """
        import os, resource, sys, time
        time.sleep(0.3)
        resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (3, 3))
        time.sleep(1.5)
        sys.exit(3)
    """
    result = lowtide("run", "--", *python(code))
    assert result.returncode == 3
    assert result.stderr.count("sampling failed") == 1


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
@pytest.mark.parametrize("target", ["lowtide", "group", "each process"])
def test_a_scheduler_s_signal_arrives_exactly_once(start, sent, target):
    process = start(LOWTIDE, "run", "--", *python(COUNT_SIGNALS, int(sent)))
    process.stdout.readline()
    pids = [process.pid]
    if target == "group":
        pids = [-process.pid]
    elif target == "each process":
        pids += [
            pid
            for pid in map(int, filter(str.isdigit, os.listdir("/proc")))
            if is_child(pid, process.pid)
        ]
    for pid in pids:
        os.kill(pid, sent)
    assert process.stdout.read() == "got 1 in all\n"
    assert process.wait() == 7


def is_child(pid, parent):
    try:
        return f"PPid:\t{parent}\n" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_a_signal_to_the_group_reaches_a_job_that_left_it(start):
    code = "import os; os.setpgid(0, 0)\nif True:" + COUNT_SIGNALS  # which is indented
    process = start(LOWTIDE, "run", "--", *python(code, int(signal.SIGTERM)))
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGTERM)
    assert process.stdout.read() == "got 1 in all\n"


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self):
        self.pid, self._terminal = pty.fork()
        if self.pid == 0:
            os.execvpe("bash", ["bash", "--norc", "--noediting"], os.environ | {"HISTFILE": ""})
        self._unread = ""

    def type(self, text):
        os.write(self._terminal, text.encode())

    def expect(self, text):
        """Returns what came before the text."""
        deadline = time.monotonic() + 30
        while text not in self._unread:
            assert time.monotonic() < deadline, self._unread
            if select.select([self._terminal], [], [], 0.1)[0]:
                self._unread += os.read(self._terminal, 4096).decode()
        before, _, self._unread = self._unread.partition(text)
        return before

    def close(self):
        os.close(self._terminal)
        os.waitpid(self.pid, 0)


@pytest.fixture
def shell():
    shell = Shell()
    shell.type("stty -echo; echo $((6 * 7))\n")
    shell.expect("42\r\n")
    yield shell
    shell.close()


def watched(code, *arguments):
    Path("job.py").write_text(python(code)[2])
    return shlex.join([LOWTIDE, "run", "--", python(code)[0], "job.py", *map(str, arguments)])


def test_ctrl_c_arrives_exactly_once(shell):
    shell.type(watched(COUNT_SIGNALS, int(signal.SIGINT)) + "; echo code $?\n")
    shell.expect("ready")
    shell.type("\x03")
    shell.expect("got 1 in all")
    shell.expect("code 7")


def test_ctrl_c_ends_the_shell_s_loop(shell):
    command = watched("import time; print('ready'); time.sleep(600)")
    shell.type(f"for attempt in 1 2; do {command}; done\n")
    shell.expect("ready")
    shell.type("\x03")
    shell.expect("Killed by signal 2")
    shell.type("echo code $?\n")
    assert "ready" not in shell.expect("code 130")


def test_ctrl_z_and_fg_keep_the_terminal_working(shell):
    code = """
        import os
        print("ready", os.getpid(), all(map(os.isatty, range(3))), os.tcgetpgrp(0) == os.getpgrp())
        print("read", input())
    """
    shell.type(watched(code) + "\n")
    shell.expect("ready")
    pid = int(shell.expect(" True True"))
    for _ in range(2):
        shell.type("\x1a")
        shell.expect("Stopped")
        wait_until(lambda: state_of(pid) == "T")  # the shell waits only for lowtide to stop
        shell.type("fg\n")
        wait_until(lambda: state_of(pid) == "S")
    shell.type("this\n")
    shell.expect("read this")
    shell.expect("Exited with code 0")
