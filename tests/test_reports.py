"""The HTML report in a real browser, the Markdown in a stock parser, and findings as text."""

import contextlib
import json
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LOWTIDE, ROOT, MiB, Run, lowtide, python, report_of, wait_until
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright

TRAINING = """
    import lowtide, time
    kept = []
    for epoch in range(1, 9):
        with lowtide.phase("epoch"):
            kept.append(b"x" * (20 << 20))
            time.sleep(0.1)
        with lowtide.phase("validation"):
            logits = b"x" * ((300 if epoch == 3 else 1) << 20)
            time.sleep(0.3 if epoch == 3 else 0.05)
            del logits
"""

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<!--<script><img src=x onerror=window.hacked=1>",
    "a`b``c```d | e \\| f",
    "@someone #1 [x](http://x.invalid) www.x.invalid",
    "**b** _i_ ~~s~~ &amp; $x$ :+1: {{data}}",
    "one\n# two\x1b[2J\u202e",
]


def as_shown(text):
    escapes = {"\n": "\\n", "\x1b": "\\x1b", "\u202e": "\\xe2\\x80\\xae"}
    return text.translate(str.maketrans(escapes))


def rendered(folder, form):
    result = lowtide("report", folder, "--format", form)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def staged(run, form, findings="problems", holder="__main__.main.<locals>.history", copies=1):
    command = [ROOT / "build" / "staged_report", run.recording, form, findings, holder, str(copies)]
    return subprocess.check_output(command, text=True)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    environment = os.environ | {"MALLOC_ARENA_MAX": "2"}
    return Run(tmp_path_factory.mktemp("training"), python(TRAINING), env=environment)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Has each text as an argument and a phase, and others as its own name and a setting."""
    folder = tmp_path_factory.mktemp("hostile")
    (folder / "job.py").write_text(
        "import lowtide, sys, time\n"
        "open('/proc/self/comm', 'w').write('<b>|`@a')\n"
        "for name in sys.argv[1:]:\n"
        "    with lowtide.phase(name): time.sleep(0.2)\n"
    )
    command = [sys.executable, folder / "job.py", *HOSTILE, os.fsdecode(b"\xff")]
    return Run(folder / "run", command, env=os.environ | {"OMP_NUM_THREADS": HOSTILE[0]})


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert program, "install Chromium: apt-get install chromium-headless-shell"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Opens a page. The test fails if it logs anything or asks for anything but itself."""
    trouble, pages = [], []

    def show(markup, width=1100, **options):
        path = Path(f"page{len(pages)}.html").absolute()
        path.write_text(markup)
        page = browser.new_page(viewport={"width": width, "height": 1600}, offline=True, **options)
        pages.append(page)
        page.on("console", trouble.append)
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))
        page.goto(path.as_uri())
        return page

    yield show
    for page in pages:
        page.close()
    assert trouble == []


def page_of(run):
    return (run.folder / "report.html").read_text()


def ticks(page):
    return page.locator("#chart .tick").all_text_contents()


def middle_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def height_of(page, selector):
    return page.locator(selector).bounding_box()["height"]


def drag_across(page, start, end):
    box = page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + box["width"] * start, box["y"] + 150)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end, box["y"] + 150)
    page.mouse.up()


class Markdown:
    def __init__(self, source):
        parser = MarkdownIt("gfm-like")
        parser.linkify.set({"fuzzy_link": False})  # GitHub takes no "train.py" for an address
        self.tokens = parser.parse(source)
        self.inline = [child for token in self.tokens for child in token.children or []]
        self.text = "".join(token.content for token in self.inline)

    def all(self, kind):
        return [token.content for token in self.tokens + self.inline if token.type == kind]

    def table(self, title):
        start = next(at for at, token in enumerate(self.tokens) if token.content == title)
        rows = []
        for token in self.tokens[start:]:
            if token.type == "table_close":
                break
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline" and rows:
                rows[-1].append("".join(child.content for child in token.children))
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]

    def assert_inert(self):
        kinds = {token.type for token in self.tokens + self.inline}
        assert not kinds & {"html_block", "html_inline", "link_open", "image", "em_open", "s_open"}
        assert not kinds & {"softbreak", "ordered_list_open"}
        github_acts_on = r"[@#$]|www\.|:[+a-z]\w*:"
        assert not re.search(github_acts_on, " ".join(self.all("text")))


def test_a_run_leaves_the_page_that_report_would_write(training):
    assert sorted(os.listdir(training.folder)) == ["recording.jsonl", "report.html"]
    assert f"{training.folder}/report.html\n" in training.stderr
    verdicts = [
        re.search('<section id="verdict">.*?</section>', page, re.DOTALL)[0]
        for page in (page_of(training), rendered(training.folder, "html"))
    ]
    assert len({re.sub(r"[\d.]+", "", verdict) for verdict in verdicts}) == 1  # times are rounded


def test_attach_leaves_a_page_too(start, show):
    sleeper = start("sleep", "1")
    assert "seen/report.html" in lowtide("attach", "-o", "seen", str(sleeper.pid)).stderr
    expect(show(Path("seen/report.html").read_text()).locator("#chart")).to_be_visible()


def test_with_no_room_for_the_page_there_is_one_line_and_no_torn_file():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result = lowtide("run", "--no-probe", "-o", "run", "--", "false", preexec_fn=limit_files)
    assert result.returncode == 1
    [line] = [
        line for line in result.stderr.splitlines() if "report" in line and "NVML" not in line
    ]
    assert re.fullmatch("lowtide: there is no HTML report: .*: File too large", line)
    assert "Exited with code 1" in result.stderr
    assert os.listdir("run") == ["recording.jsonl"]


def test_the_job_s_own_report_is_not_overwritten():
    result = lowtide("run", "-o", ".", "--", "sh", "-c", "echo mine > report.html")
    assert (result.returncode, Path("report.html").read_text()) == (0, "mine\n")
    assert "report.html exists already" in result.stderr


def test_an_earlier_run_that_ends_later_does_not_become_the_latest(start):
    earlier = start(LOWTIDE, "run", "--", "cat", stdin=subprocess.PIPE)
    wait_until(lambda: list(Path().glob("lowtide-runs/*/recording.jsonl")))
    lowtide("run", "--", "sh", "-c", "sleep 0.1; exit 7")
    earlier.communicate()
    assert len(list(Path().glob("lowtide-runs/*/report.html"))) == 2
    assert report_of()["exit_code"] == 7


def test_the_watcher_stays_small_while_it_writes_a_full_page(start):
    code = """
        import lowtide, sys
        for _ in range(5000):
            with lowtide.phase("epoch"):
                pass
        print(flush=True)
        sys.stdin.read()
    """
    watcher = start(LOWTIDE, "run", "-o", "run", "--", *python(code), stdin=subprocess.PIPE)
    watcher.stdout.readline()
    # With its stderr full it cannot end, so it can be measured once the page is there.
    stderr = os.open(f"/proc/{watcher.pid}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(stderr, b" ")
    os.close(stderr)
    watcher.stdin.close()
    wait_until(Path("run/report.html").exists)
    status = Path(f"/proc/{watcher.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 < 10 * MiB


def test_the_verdict_comes_first_and_needs_no_script(training, show):
    page = show(page_of(training), java_script_enabled=False)
    titles = page.locator("h1, h2").all_text_contents()
    assert titles[1:] == ["Timeline", "Epochs", "Validations", "Processes", "Environment"]
    assert "problem" in titles[0]
    verdict = page.inner_text("#verdict")
    assert "Exited with code 0" in verdict
    assert "in validation after epoch 3" in verdict
    finding = training.report["findings"][0]
    for text in (finding["cause"], finding["confidence"], finding["remedy"], *finding["evidence"]):
        assert text.replace("`", "") in verdict
    assert page.locator("table").first.locator("tbody tr").count() == 8


def test_hovering_gives_the_values_of_that_moment(training, show):
    page = show(page_of(training))
    page.mouse.move(*middle_of(page.locator(".epoch-number", has_text="6")))
    tooltip = page.inner_text("#tooltip")
    assert "epoch 6" in tooltip
    total = float(re.search(r"total\s+([\d.]+) MiB", tooltip)[1])
    assert total == pytest.approx(training.report["epochs"][5]["total_bytes"] / MiB, abs=21)
    page.mouse.move(0, 0)
    expect(page.locator("#tooltip")).to_be_hidden()


def test_dragging_buttons_and_keys_zoom_and_pan(training, show):
    page = show(page_of(training))
    whole = ticks(page)
    drag_across(page, 0.4, 0.6)
    zoomed = ticks(page)
    assert "0 s" in set(whole) - set(zoomed)
    page.keyboard.press("ArrowRight")
    assert float(ticks(page)[0].split()[0]) > float(zoomed[0].split()[0])
    page.dblclick("#chart")
    assert ticks(page) == whole
    page.click("#zoom-in")
    assert ticks(page) != whole
    page.click("#reset")
    assert ticks(page) == whole


def test_a_far_limit_does_not_flatten_the_curve_and_a_near_one_is_drawn(training, watch, show):
    page = show(page_of(training))
    assert height_of(page, "#chart .line.peak") > 120
    assert page.locator("#chart line.limit").count() == 0
    page.click("#to-limit")
    assert page.locator("#chart line.limit").count() == 1
    assert height_of(page, "#chart .line.peak") < 120

    ended = watch(*python(TRAINING), flags=["--limit=200M"], expect=124)
    assert "limit 200 MiB" in show(page_of(ended)).locator("#chart text").all_text_contents()


def test_each_finding_is_marked_and_only_one_with_a_time_left_is_extrapolated(training, show):
    page = show(staged(training, "html"))
    assert page.inner_text("h1") == "2 problems and 1 note"
    assert page.locator("#finding-1 .summary code").inner_text() == "__main__.main.<locals>.history"
    assert page.locator("#chart .forecast").count() == 1
    spike = page.locator("#chart .marker").nth(1)
    page.mouse.move(middle_of(spike)[0] - 2, middle_of(page.locator("#chart .line.peak"))[1])
    assert "epoch 3" in page.inner_text("#tooltip")
    spike.click()
    expect(page.locator(".finding:target h3")).to_have_text("save-spike")

    calm = show(staged(training, "html", "notes"))
    assert calm.inner_text("h1") == "No problem found"
    assert [calm.locator(f"#chart .{name}").count() for name in ("marker", "forecast")] == [1, 0]


def test_the_page_fits_a_phone_and_follows_the_dark_scheme(training, show):
    page = show(staged(training, "html", holder="long." * 60), width=360, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64


def test_a_recording_with_only_a_header_has_a_page_and_markdown(training, show):
    Path("recording.jsonl").write_text(training.recording.read_text().partition("\n")[0] + "\n")
    page = show(rendered(".", "html"))
    assert page.inner_text("h1") == "Too short to judge"
    expect(page.locator("#no-chart")).to_be_visible()
    assert "neither shown nor ruled out" in Markdown(rendered(".", "markdown")).text


def test_a_killed_job_with_no_probe_is_drawn_and_no_oom_kill_is_claimed(watch, show):
    run = watch("sh", "-c", "sleep 1; kill -9 $$", flags=["--no-probe"], expect=137)
    page = show(page_of(run))
    assert page.locator("#chart .area.trainer").count() == 1
    assert page.locator("#chart .lane").count() == 0
    for text in (page.inner_text("#verdict"), Markdown(rendered(run.folder, "markdown")).text):
        assert "Killed by signal 9" in text
        assert "nothing proves who sent it" in text


def test_markdown_has_what_maintainers_ask_for(training):
    report, markdown = training.report, Markdown(rendered(training.folder, "markdown"))
    markdown.assert_inert()
    for row, epoch in zip(markdown.table("Epochs"), report["epochs"], strict=True):
        assert int(row["sum RSS"]) == pytest.approx(epoch["rss_bytes"] / MiB, abs=0.5)
        pss = epoch["pss_bytes"]
        assert row["PSS"] == ("-" if pss is None else str((pss + MiB // 2) // MiB))
    validations = markdown.table("Validations")
    spikes = [int(row["peak"]) - int(row["before"]) > 250 for row in validations]
    assert spikes == [epoch == 3 for epoch in range(1, 9)]
    times = [row[end] for row in validations for end in ("began", "ended")]
    assert times == sorted(set(times))
    assert int(markdown.table("Processes")[0]["pid"]) == report["processes"][0]["pid"]
    assert markdown.all("fence")[0].startswith(f"{sys.executable} -c '")
    for text in ("was not OOM-killed", "MALLOC_ARENA_MAX: 2", report["versions"]["python"]):
        assert text in markdown.text
    assert report["findings"][0]["summary"].replace("`", "") in markdown.text


def test_the_job_s_text_stays_text_in_the_page(hostile, show):
    page = show(page_of(hostile))
    assert page.evaluate("window.hacked") is None
    assert page.locator("script, img").count() == 2
    assert page.inner_text(".command").endswith("'\\xff'")
    assert page.locator("td code").first.inner_text() == "<b>|`@a"
    assert HOSTILE[0] in page.inner_text(".environment")
    for lane, text in enumerate(HOSTILE):
        assert as_shown(text) in page.inner_text(".command")
        page.mouse.move(*middle_of(page.locator("#chart .span:not(.mixed)").nth(lane)))
        assert as_shown(text) in page.inner_text("#tooltip")


def test_the_job_s_text_stays_text_in_markdown(hostile):
    markdown = Markdown(rendered(hostile.folder, "markdown"))
    markdown.assert_inert()
    [command] = markdown.all("fence")
    assert all(as_shown(text) in command for text in HOSTILE)
    assert markdown.table("Processes")[0]["name"] == "<b>|`@a"
    assert HOSTILE[0] in markdown.all("code_inline")


@pytest.mark.parametrize("holder", [*HOSTILE, "`", "a` b", " padded "])
def test_a_holder_is_shown_as_code_whatever_it_holds(training, show, holder):
    page = show(staged(training, "html", holder=holder))
    assert page.locator("#finding-1 code").all_text_contents()[:2] == [as_shown(holder)] * 2
    markdown = Markdown(staged(training, "markdown", holder=holder))
    markdown.assert_inert()
    assert markdown.all("code_inline").count(as_shown(holder)) >= 2
    if "`" not in holder:
        assert f"Unquoted, it is {as_shown(holder).strip()} too." in markdown.text
    assert "\x1b" not in staged(training, "text", holder=holder)


def test_markdown_fits_an_issue_however_much_there_is_to_say(training):
    source = staged(training, "markdown", holder="<_>" * 20_000, copies=100)
    assert len(source) < 40_000
    assert re.search(r"\d+ more in `lowtide report --format json`", source)
    assert len(Markdown(source).table("Epochs")) == 8


def test_text_gives_every_problem_s_remedy_and_the_first_finding_s_evidence(training):
    text = staged(training, "text")
    assert all(part in text for part in ("4,812 items", "`loss.item()`", "`lowtide.save`"))
    assert not any(part in text for part in ("peak starts", "Delete it", "No problem"))
    notes = staged(training, "text", "notes").rpartition("\n\n")[2]
    assert notes.startswith("No problem found. No steady growth")
    assert notes.endswith("  It had no forward.\n  Delete it.\n")
    assert "No problem found.\nNote (idle-weights)" in staged(training, "text", "drift")


def test_text_gives_findings_for_a_run_too_short_for_a_trend(watch):
    assert "PROBLEM (save-spike)" in staged(watch("sleep", "0.3"), "text")


def test_a_week_is_a_small_page_that_keeps_a_one_second_spike(show):
    lines = subprocess.check_output([ROOT / "build" / "generate_week"]).splitlines(keepends=True)
    at = next(at for at in range(len(lines) // 2, len(lines)) if b'"sample"' in lines[at])
    lines[at] = json.dumps(json.loads(lines[at]) | {"peak": 25 << 30}).encode() + b"\n"
    Path("recording.jsonl").write_bytes(b"".join(lines))
    command = [LOWTIDE, "report", ".", "--format=markdown"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as beside:
        markup, source = rendered(".", "html"), beside.stdout.read()
    Path("recording.jsonl").unlink()

    assert len(source) < 20_000
    assert Markdown(source).table("Epochs")[-1]["epoch"] == "10080"
    assert len(markup) < 700_000
    page = show(markup)
    assert "7 d" in ticks(page)
    assert {"GPU", "validation", "limit 28.0 GiB"} <= set(page.locator("text").all_text_contents())
    outline = page.locator("#chart .line.peak")
    tip = outline.evaluate(
        """path => path.getAttribute("d").slice(1).split("L").map(xy => xy.split(",").map(Number))
                       .reduce((a, b) => b[1] < a[1] ? b : a)[0]"""
    )
    page.hover("#chart", position={"x": tip, "y": 150})
    assert "25.0 GiB" in page.inner_text("#tooltip")
    drag_across(page, 0.3, 0.35)
    assert any(" h" in tick for tick in ticks(page))
