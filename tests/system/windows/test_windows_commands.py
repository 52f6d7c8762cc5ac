"""How lowtide.exe starts a command, and how the command's processes end."""

import _winapi
import ctypes
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.harness import LOWTIDE, lowtide, python, report_of, wait_until

CTRL_C_EXIT = 0xC000013A
ARGUMENTS = ["plain", "", "a b", 'say "hi"', "D:\\my data\\", 'a\\"b', "é数据🌊", "*.py", "a=b,c;d"]
ARGUMENTS += ["a&echo>stray", '"&echo>stray', "<(x)|y^>", "%PATH%", "100%", "!PATH!"]
ECHO = "import json, sys; json.dump(sys.argv[1:], open('arguments', 'w'))"
SLEEPER = "import os, time; open('pid', 'w').write(f'{os.getpid()}\\n'); time.sleep(300)"


def arguments_received():
    return json.loads(Path("arguments").read_text())


def open_sleeper():
    wait_until(lambda: Path("pid").exists() and Path("pid").read_text().endswith("\n"))
    return _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, int(Path("pid").read_text()))


def ends(process, milliseconds=30_000):
    return _winapi.WaitForSingleObject(process, milliseconds) == 0


def test_arguments_paths_and_variables_arrive_unchanged(tmp_path):
    code = ECHO + "; import os; print(ascii(os.environ['MY_NAME']), os.environ['PYTHONPATH'])"
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    environment |= {"My_Name": "数据", "PythonPath": "mine"}
    folder = tmp_path.joinpath("新しい", *["long" * 20] * 4, "é run")
    result = lowtide("run", "-o", folder, "--", *python(code, *ARGUMENTS), env=environment)
    assert arguments_received() == ARGUMENTS
    assert result.stdout.startswith(ascii("数据"))
    assert result.stdout.endswith(";mine\n")
    assert f"recording to {folder}" in result.stderr
    assert report_of(folder)["versions"]["python"] == sys.version.split()[0]


def test_a_batch_file_is_found_and_gets_text_as_text(watch):
    folder = Path("my tools (x86) & more").absolute()
    folder.mkdir()
    Path("echo.py").write_text(ECHO)
    (folder / "train").write_text("#!/bin/sh\n")
    (folder / "train.bat").write_text("@python echo.py %*\n@exit /b 7\n")
    environment = os.environ | {"PATH": f'"{folder}";{os.environ["PATH"]}'}
    # Unlike Windows', Wine's cmd.exe expands "%" even in the text that it has just put in.
    arguments = [argument for argument in ARGUMENTS if "%" not in argument]
    watch("train", *arguments, env=environment, expect=7)
    assert arguments_received() == arguments
    assert not Path("stray").exists()
    refused = watch("train", "one\ntwo", env=environment, expect=126)
    assert "line break" in refused.stderr


def test_a_command_that_cannot_run_says_why(watch):
    assert "cannot run 'no-such-program'" in watch("no-such-program", expect=127).stderr
    Path("train.py").write_text("print(1)\n")
    assert "name its interpreter" in watch("train.py", expect=126).stderr


def test_a_crash_is_passed_on_and_named(watch):
    crash = "import _winapi; _winapi.ExitProcess(0xC0000005)"
    run = watch(*python(crash), expect=0xC0000005)
    assert "Crashed with 0xC0000005 (an access violation)" in run.stderr
    assert run.report["exit_code"] == 0xC0000005


@pytest.fixture
def venv():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)


@pytest.mark.usefixtures("venv")
def test_a_virtual_environment_is_watched_through_its_redirector(watch):
    code = "import sys, time; print(sys.prefix); kept = b'x' * (100 << 20); time.sleep(1)"
    run = watch("venv/Scripts/python", "-c", code)
    assert run.stdout.strip().endswith("venv")
    assert run.report["peak_bytes"] > 100 << 20


@pytest.mark.usefixtures("venv")
def test_a_stop_spares_the_launcher_of_ranks_in_a_virtual_environment(watch):
    Path("rank.py").write_text(
        "import _lowtide_probe as probe\n"
        "message = {'event': 'exit', 'stopping': True, 'rank': 0}\n"
        "probe.Link(__import__('os').environ['LOWTIDE_PROBE'].split(':')[0], needs_replies=True)"
        ".send(message, wait=True)\n"
    )
    launcher = """
        import subprocess
        kept = b"x" * (50 << 20)
        subprocess.run(["venv/Scripts/python.exe", "rank.py"])
        print("the launcher lives")
    """
    assert "lives" in watch(*python(launcher), flags=["--for", "100s"]).stdout


def test_no_process_outlives_a_killed_lowtide(start):
    flags = subprocess.DETACHED_PROCESS
    detach = f"import subprocess, time; subprocess.Popen({python(SLEEPER)}, creationflags={flags})"
    watcher = start(LOWTIDE, "run", "-o", "run", "--", *python(detach + "; time.sleep(300)"))
    sleeper = open_sleeper()
    assert report_of("run")["outcome"] == "running"
    watcher.kill()
    assert ends(sleeper)
    watcher.wait()
    report = report_of("run")
    assert report["outcome"] == "lost"
    assert "Event Viewer" in report["ending"]["remedy"]


def test_what_a_command_leaves_running_is_ended(start):
    leave = f"""
        import os, subprocess, time
        subprocess.Popen({python(SLEEPER)})
        while not os.path.exists("go"): time.sleep(0.05)
    """
    watcher = start(LOWTIDE, "run", "--", *python(leave))
    sleeper = open_sleeper()
    Path("go").touch()
    assert "left processes running" in watcher.communicate()[1]
    assert ends(sleeper, 0)


def test_work_that_a_shell_starts_is_watched_to_its_end(watch):
    """Wine's `start` is a program, not part of the shell, so a renamed Python stands in for one."""
    shutil.copy(sys.executable, "pwsh.exe")
    late = python("import sys, time; time.sleep(1); sys.exit(3)")
    script = f"import subprocess; subprocess.Popen({late})"
    watch("pwsh", "-c", script, env=os.environ | {"PYTHONHOME": sys.prefix}, expect=3)


def send_console_event(pid, event):
    """Calls the routine that a console calls in each of its processes."""
    kernel32, word = ctypes.WinDLL("kernel32"), ctypes.c_void_p
    process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
    routine = ctypes.WinDLL("kernelbase").CtrlRoutine
    assert kernel32.CreateRemoteThread(word(process), None, word(0), routine, word(event), 0, None)


@pytest.mark.parametrize("event", [0, 1, 2], ids=["ctrl-c", "ctrl-break", "close"])
def test_lowtide_outlasts_a_console_event_and_reports(start, event):
    command = python("""
        import os, signal, time
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
        open("pid", "w").write(f"{os.getpid()}\\n")
        while True: time.sleep(0.05)
    """)
    watcher = start(LOWTIDE, "run", "-o", "run", "--", *command)
    open_sleeper()
    for pid in (watcher.pid, int(Path("pid").read_text())):
        send_console_event(pid, event)
    assert "Interrupted from its console" in watcher.communicate()[1]
    assert watcher.returncode == CTRL_C_EXIT
    assert report_of("run")["outcome"] == "exited"


@pytest.mark.parametrize("is_killed", [False, True], ids=["ctrl-c", "killed"])
def test_no_trial_outlives_isolate(start, is_killed):
    options = ["--allow-writes", "-o", "my trials", "--vary", "n", "0", "1"]
    isolate = start(LOWTIDE, "isolate", *options, "--", *python(SLEEPER, "{n}"))
    sleeper = open_sleeper()
    if is_killed:
        isolate.kill()
    else:
        send_console_event(isolate.pid, 0)
        assert 'give the same command with -o "my trials"' in isolate.communicate()[1]
        assert isolate.returncode == CTRL_C_EXIT
    assert ends(sleeper)


def test_a_console_shows_text_in_any_code_page():
    code = """
        import ctypes, msvcrt, os, subprocess, sys
        kernel32 = ctypes.windll.kernel32
        kernel32.SetConsoleOutputCP(437)
        screen = os.open("CONOUT$", os.O_RDWR)
        subprocess.run([sys.argv[1], "report", "Ωж"], stderr=screen)
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(screen))
        text, count = ctypes.create_unicode_buffer(80), ctypes.c_ulong()
        kernel32.ReadConsoleOutputCharacterW(handle, text, 79, 0, ctypes.byref(count))
        open("screen", "w", encoding="utf-8").write(text.value)
    """
    hidden = subprocess.CREATE_NO_WINDOW
    result = subprocess.run(python(code, LOWTIDE), creationflags=hidden, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert "cannot read Ωж" in Path("screen").read_text("utf-8")


def test_fit_points_to_wsl():
    result = lowtide("fit", "--gpu", "24G", "--", "python", "train.py")
    assert result.returncode == 2
    assert "needs Linux" in result.stderr
    assert "WSL2" in result.stderr
