"""The HTML report in a real browser."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support.harness import BUILD, LOWTIDE, MiB, python, records_in, wait_until
from support.markdown_report import Markdown
from support.reports import (
    HOSTILE,
    TRAINING,
    as_shown,
    hostile_run,
    page_of,
    rendered,
    staged,
    training_run,
)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    return training_run(tmp_path_factory.mktemp("training"))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return hostile_run(tmp_path_factory.mktemp("hostile"))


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


def test_attach_leaves_a_page_too(start, show):
    target = start("cat", stdin=subprocess.PIPE)
    watcher = start(LOWTIDE, "attach", "-o", "seen", str(target.pid))
    recording = Path("seen/recording.jsonl")
    wait_until(lambda: recording.exists() and len(records_in(recording, "sample")) >= 2)
    target.communicate()
    assert "seen/report.html" in watcher.communicate()[1]
    expect(show(Path("seen/report.html").read_text()).locator("#chart")).to_be_visible()


def test_a_running_job_s_page_reloads_where_it_was_until_the_job_ends(start, browser):
    watcher = start(LOWTIDE, "run", "-o", "run", "--", "cat", stdin=subprocess.PIPE)
    path = Path("run/report.html").absolute()
    wait_until(lambda: path.exists() and path.read_text().count("],\n[") > 2)
    page = browser.new_page(viewport={"width": 1100, "height": 500}, offline=True)
    page.clock.install()
    page.goto(path.as_uri())
    expect(page.locator("#verdict")).to_contain_text("As of")
    page.click("#zoom-in")
    timeline = page.locator("#timeline")
    timeline.evaluate("section => section.scrollIntoView()")
    zoomed = ticks(page)
    watcher.communicate()
    with page.expect_navigation():
        page.clock.run_for(6000)
    expect(page.locator("#details")).to_contain_text("Exited with code 0")
    assert ticks(page) == zoomed
    assert timeline.bounding_box()["y"] == pytest.approx(0, abs=2)
    page.evaluate("window.isSamePage = true")
    page.clock.run_for(60_000)
    assert page.evaluate("window.isSamePage")
    page.close()


def test_the_answer_comes_first_and_needs_no_script(training, show):
    page = show(page_of(training), java_script_enabled=False)
    titles = page.locator("h1, h2").all_text_contents()
    assert titles[1:] == ["Evidence", "Epochs", "Validations", "Processes", "Environment"]
    finding = training.report["findings"][0]
    assert finding["summary"].startswith(titles[0])
    for text in (finding["cause"], finding["remedy"]):
        assert text.replace("`", "") in page.inner_text("#answer")
    details = page.inner_text("#details")
    assert "Exited with code 0" in details
    assert "in validation after epoch 3" in details
    for text in (finding["confidence"], *finding["evidence"]):
        assert text.replace("`", "") in details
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


def test_a_far_limit_does_not_flatten_the_curve_and_a_near_limit_is_drawn(training, watch, show):
    page = show(page_of(training))
    assert height_of(page, "#chart .line.peak") > 120
    assert page.locator("#chart line.limit").count() == 0
    page.click("#to-limit")
    assert page.locator("#chart line.limit").count() == 1
    assert height_of(page, "#chart .line.peak") < 120

    ended = watch(*python(TRAINING), flags=["--limit=200M"], expect=124)
    assert "limit 200 MiB" in show(page_of(ended)).locator("#chart text").all_text_contents()


def test_each_finding_is_marked_and_only_a_finding_with_a_time_left_is_extrapolated(training, show):
    page = show(staged(training, "html"))
    assert page.inner_text("#answer .tag") == "retained-graph"
    assert "Also found: save-spike" in page.inner_text("#verdict")
    assert page.locator(".finding .tag").all_text_contents() == ["problem", "problem", "note"]
    assert page.locator("#answer .lead code").all_text_contents() == ["history", "main"]
    assert page.locator("#finding-1 code").first.inner_text() == "__main__.main.<locals>.history"
    assert page.locator("#chart .forecast").count() == 1
    spike = page.locator("#chart .marker").nth(1)
    page.mouse.move(middle_of(spike)[0] - 2, middle_of(page.locator("#chart .line.peak"))[1])
    assert "epoch 3" in page.inner_text("#tooltip")
    spike.click()
    expect(page.locator(".finding:target h3")).to_have_text("save-spike")

    calm = show(staged(training, "html", "notes"))
    assert calm.inner_text("h1") == "No problem found."
    assert [calm.locator(f"#chart .{name}").count() for name in ("marker", "forecast")] == [1, 0]


@pytest.mark.parametrize("width", [360, 1100])
def test_the_answer_is_on_the_first_screen_and_above_the_chart(training, show, width):
    page = show(staged(training, "html"), width=width)
    answer, chart = (page.locator(name).bounding_box() for name in ("#answer", "#chart"))
    assert answer["y"] + answer["height"] < min(chart["y"], 640)


def test_the_page_fits_a_phone_and_follows_the_dark_scheme(training, show):
    page = show(staged(training, "html", holder="long." * 60), width=360, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64


def test_a_recording_with_only_a_header_has_a_page_and_markdown(training, show):
    Path("recording.jsonl").write_text(training.recording.read_text().partition("\n")[0] + "\n")
    page = show(rendered(".", "html"))
    assert page.inner_text("h1").startswith("The recording stops")
    expect(page.locator("#no-chart")).to_be_visible()
    assert "neither shown nor ruled out" in Markdown(rendered(".", "markdown")).text


def test_a_killed_job_with_no_probe_is_drawn_and_no_oom_kill_is_claimed(watch, show):
    run = watch("sh", "-c", "sleep 1; kill -9 $$", flags=["--no-probe"], expect=137)
    page = show(page_of(run))
    assert page.locator("#chart .area.trainer").count() == 1
    assert page.locator("#chart .lane").count() == 0
    for text in (page.inner_text("main"), Markdown(rendered(run.folder, "markdown")).text):
        assert "Killed by signal 9" in text
        assert "nothing proves who sent it" in text


def test_the_job_s_text_stays_text_in_the_page(hostile, show):
    page = show(page_of(hostile))
    assert page.evaluate("window.hacked") is None
    assert page.locator("script, img").count() == 2
    assert page.locator("td code").first.inner_text() == "<b>|`@a"
    assert HOSTILE[0] in page.inner_text(".environment")
    for lane, text in enumerate(HOSTILE):
        assert as_shown(text) in page.inner_text(".command")
        page.mouse.move(*middle_of(page.locator("#chart .span:not(.mixed)").nth(lane)))
        assert as_shown(text) in page.inner_text("#tooltip")


@pytest.mark.parametrize("holder", [*HOSTILE, "`", "a` b", " padded "])
def test_a_holder_is_shown_as_code_whatever_it_holds(training, show, holder):
    page = show(staged(training, "html", holder=holder))
    assert page.locator("#finding-1 code").all_text_contents()[:2] == [as_shown(holder)] * 2
    markdown = Markdown(staged(training, "markdown", holder=holder))
    markdown.assert_inert()
    assert markdown.all("code_inline").count(as_shown(holder)) >= 2
    if "`" not in holder:
        assert f"{as_shown(holder).strip()} of 12 items" in markdown.text
    assert "\x1b" not in staged(training, "text", holder=holder)


def test_a_week_is_a_small_page_that_keeps_a_one_second_spike(show):
    lines = subprocess.check_output([BUILD / "generate_week"]).splitlines(keepends=True)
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
