"""`lowtide isolate`, on jobs that need no torch."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from support.experiments import result_of, verdicts
from support.harness import LOWTIDE, job, lowtide, problems, python, report_of, state_of, wait_until


def vary(names):
    return [word for name in names for word in ("--vary", name, "0", "1")]


def arguments(names, *actions, flags=("--epochs", "6")):
    """Inputs that no action depends on are passed too, and ignored."""
    command = job("monitor/scripted", *actions, *(f"{{{name}}}" for name in names), "{run_dir}")
    return ["isolate", "-o", "out", *vary(names), *flags, "--format", "json", "--", *command]


def isolate(*names_and_actions, **options):
    return result_of(arguments(*names_and_actions, **options))


def with_writes(names, *actions):
    """For a test that talks to the job through files."""
    return arguments(names, *actions, flags=["--epochs", "6", "--allow-writes"])


def pids(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def survivors():
    return [pid for pid in pids("starts") + pids("daemons") if state_of(pid) is not None]


def test_two_leaks_have_two_culprits():
    assert isolate("abc", "leak:{a}", "drip:{c}")["sets"] == [["a"], ["c"]]


def test_a_lesser_leak_in_every_run_does_not_hide_the_culprit():
    assert isolate("ab", "leak:{b}", "drip", flags=["--epochs", "8"])["culprits"] == ["b"]


def test_a_spike_is_isolated_too():
    result = isolate("ab", "save", "spike:{b}")
    assert result["culprits"] == ["b"]
    assert "save-spike" in result["problem"]


def test_a_run_that_never_gets_going_is_not_healthy():
    result = isolate("ab", "leak:{b}", "stall:{b}!{a}", flags=["--for", "6"])
    assert verdicts(result)["b"] == "inconclusive"
    assert "a" not in result["culprits"]


def test_a_run_that_crashes_is_neither_healthy_nor_blamed():
    result = isolate("ab", "leak:{b}", "crash:{a}!{b}")
    assert verdicts(result) == {
        "a+b": "problem",
        "": "healthy",
        "a": "inconclusive",
        "b": "problem",
    }
    assert (result["culprits"], result["undecided"], result["conclusive"]) == (["b"], ["a"], False)
    assert "code 3" in result["runs"][2]["reason"]


@pytest.mark.parametrize(("action", "reason"), [("crash", "code 3"), ("short", "too short")])
def test_an_original_that_cannot_be_judged_claims_nothing(action, reason):
    result = isolate("a", action)
    assert (result["reproduced"], result["conclusive"]) == (False, False)
    assert verdicts(result) == {"a": "inconclusive"}
    assert reason in result["conclusion"]


def test_a_constant_cost_past_the_limit_is_not_called_growth():
    result = isolate("ab", "cost:{a}", "hang:{a}", flags=["--limit", "200M"])
    assert result["runs"][0]["outcome"] == "over-limit"
    assert result["culprits"] == ["a"]
    assert "may be a constant cost" in result["conclusion"]


def test_each_run_is_bounded_by_default():
    done = lowtide(*arguments("a", flags=[]))
    assert "after 10 epochs" in done.stderr
    report = report_of("out/run-01")
    assert report["limit_source"] == "flag"
    assert report["limit_bytes"] == json.loads(done.stdout)["limit_bytes"]


def test_for_ends_a_job_that_has_no_epochs():
    words = ["isolate", *vary("a"), "--for=1s", "--format=json", "--", "sleep", "99{a}"]
    [run] = result_of(words)["runs"]
    assert run["outcome"] == "stopped"


def test_what_the_job_is_given():
    code = """
        import json, os, sys, lowtide
        print("noise"), print("noise", file=sys.stderr)
        seen = [sys.argv[2:], os.environ["MODE"], sys.stdin.read(), os.listdir(sys.argv[1])]
        print(json.dumps(seen), file=open("seen", "a"))
        open(sys.argv[1] + "/checkpoint", "w").close()
        history = []
        for _ in range(6):
            with lowtide.phase("epoch"):
                history.append(b"x" * 40 * 2**20)
    """
    inputs = ["--vary", "flag", "", "--epochs", "--vary", "text", "", "{flag} $(x)"]
    inputs += ["--vary", "dashes", "--", "[a,b]", "--vary-env", "MODE", "", "-1"]
    words = ["{flag}", "{text}", "x{dashes}{dashes}", '{"a": {b}}', "${MODE}", "{"]
    command = python(code, "{run_dir}", *words)
    done = lowtide("isolate", "-o", "out", "--allow-writes", *inputs, "--", *command, input="typed")
    assert done.returncode == 0, done.stderr
    rest = ['{"a": {b}}', "${MODE}", "{"]
    assert list(map(json.loads, Path("seen").read_text().splitlines())) == [
        [["--epochs", "{flag} $(x)", "x[a,b][a,b]", *rest], "-1", "", []],
        [["", "x----", *rest], "", "", []],
    ]
    assert "noise" not in done.stderr
    assert "warning" not in done.stderr
    assert Path("out/run-02/output.log").read_text().count("noise\n") == 2


def test_isolate_warns_first_if_runs_share_their_output():
    done = lowtide("isolate", *vary("a"), "--allow-writes", "--", "true", "{a}")
    assert done.stderr.startswith("lowtide: warning: the command has no {run_dir}")
    assert "warning" not in lowtide("isolate", *vary("a"), "--", "true", "{a}").stderr


def test_every_format_keeps_text_as_text_and_secrets_out():
    value = "<b>|@x`\x1b[2J\udcff"
    Path(value).touch()  # other than a file's name, such a value would be masked
    inputs = ["--vary", "a", "0", value, "--vary", "t", "", "hunter2"]
    inputs += ["--vary-env", "HF_TOKEN", "", "hunter3"]
    command = job("monitor/scripted", "leak", "{a}", "--token", "{t}", "--password=hunter4")
    shown = {}
    for form in ("text", "markdown", "json"):
        done = lowtide("isolate", "-o", "out", *inputs, "--format", form, "--", *command)
        assert done.returncode == 0, done.stderr
        assert "\x1b" not in done.stdout + done.stderr
        assert "hunter" not in done.stdout + done.stderr
        shown[form] = done.stdout
    conclusion = json.loads(shown["json"])["conclusion"]
    assert shown["text"].splitlines()[-1] == conclusion
    assert conclusion in shown["markdown"]
    assert r"| `a` | `0` | `` '<b>\|@x`\x1b[2J\xff' `` |" in shown["markdown"]
    for path in Path("out").rglob("*"):
        assert path.is_dir() or b"hunter" not in path.read_bytes(), path


def test_a_terminal_shows_how_far_a_run_is(start):
    ours, theirs = pty.openpty()
    start(LOWTIDE, *with_writes("a", "hang"), stderr=theirs)
    shown = b""
    while b"no epoch seen yet" not in shown:
        shown += os.read(ours, 4096)
    Path("go").touch()
    while b"does not have the problem" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_a_daemon_does_not_outlive_a_run_that_ends_by_itself():
    result_of(with_writes("a", "daemon", "short"))
    assert len(pids("daemons")) == 1
    assert survivors() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_experiment_leaves_no_process_and_resumes(start, number):
    words = with_writes("ab", "leak:{b}", "hang:{a}!{b}", "daemon:{a}!{b}")  # in the third run
    process = start(LOWTIDE, *words)
    wait_until(Path("hanging").exists, 120)
    second = lowtide(*words)
    assert (second.returncode, "in use" in second.stderr) == (2, True)

    os.killpg(process.pid, number)
    stdout, stderr = process.communicate()
    if number == signal.SIGKILL:
        wait_until(lambda: not survivors() and not os.listdir("tmp"))
    else:
        assert (process.returncode, stdout) == (128 + number, "")
        assert "-o out" in stderr
    assert (survivors(), os.listdir("tmp")) == ([], [])

    Path("go").touch()
    result = result_of(words)
    assert result["culprits"] == ["b"]
    assert [(run["number"], run["reused"]) for run in result["runs"]] == [
        (1, True),
        (2, True),
        (4, False),
        (5, False),
    ]
    assert len(pids("starts")) == 5


def test_a_folder_belongs_to_one_experiment():
    result_of(with_writes("a", "--token=one"))
    for other in (arguments("b", "--token=one"), arguments("a", "--token=two")):
        done = lowtide(*other)
        assert (done.returncode, "different experiment" in done.stderr) == (2, True)
    assert len(pids("starts")) == 1


def test_an_original_that_failed_is_tried_again():
    words = ["isolate", "-o", "out", *vary("a"), "--format=json", "--", "test", "-e", "data{a}"]
    assert result_of(words)["runs"][0]["exit_code"] == 1
    Path("data1").touch()
    assert result_of(words)["runs"][0]["exit_code"] == 0


def test_a_command_that_cannot_start_leaves_nothing():
    done = lowtide("isolate", "-o", "out", *vary("a"), "--", "no-such-{a}", "{run_dir}")
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot run 'no-such-1'" in done.stderr
    assert os.listdir() == ["tmp"]


def test_unexplained_growth_gives_a_line_that_runs(watch):
    code = """
        import mmap, sys, lowtide
        kept = []
        for _ in range(8):
            with lowtide.phase("epoch"):
                if sys.argv[2] != "0":
                    kept.append(mmap.mmap(-1, 40 * 2**20))
                    kept[-1].write(bytes(40 * 2**20))
    """
    Path("my job.py").write_text(python(code)[2])
    command = [python("")[0], "my job.py", "--num_workers", "3", "project=real"]
    [finding] = problems(watch(*command).report)
    assert finding["cause"] == "unexplained-growth"
    [line] = [code for code in finding["remedy"].split("`") if code.startswith("lowtide isolate")]
    assert line.endswith("'my job.py' --num_workers '{workers}' 'project={run_dir}'")
    script = 'lowtide() { "$0" "$@"; }; ' + line
    done = subprocess.run(["sh", "-c", script, LOWTIDE], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith("`workers` is to blame")


def test_a_run_finds_its_git_tree_clean(monkeypatch):
    subprocess.run(["git", "init", "-q", "project"], check=True)
    monkeypatch.chdir("project")
    status = ["sh", "-c", 'git status --porcelain > "$0/status"', "{run_dir}", "{a}"]
    lowtide("isolate", "-o", "out", *vary("a"), "--", *status)
    assert Path("out/run-01/run_dir/status").read_text() == ""
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""
