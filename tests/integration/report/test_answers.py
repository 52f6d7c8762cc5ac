"""Every saved recording's report opens with an answer in plain words, in every format."""

import gzip
import html
import re
from pathlib import Path

import pytest
from support.harness import DATA, problems, report_of
from support.markdown_report import Markdown
from support.reports import rendered

RECORDINGS = sorted([*DATA.glob("causes/*.jsonl.gz"), *DATA.glob("format-1*")])
JARGON = re.compile(
    r"anonymous|cgroup|\b[RPU]SS\b|census|autograd|holder|malloc|arena|kernel|\bOOM|heap|SIG[A-Z]"
    r"|descriptor|\bgraphs?\b|allocat|\bfork|native|loader pass|commit|garbage",
    re.IGNORECASE,
)
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
NO_KNOWN_SAVING = {"unexplained-growth", "fatal-spike"}


def unpacked(recording):
    if recording.is_dir():
        return recording
    Path("recording.jsonl").write_bytes(gzip.decompress(recording.read_bytes()))
    return "."


def parts_of(text):
    """The text report's first paragraph, by label. What went wrong has the label ""."""
    pieces = re.split(r"^  (Where|Change|Saves|No code):", text.partition("\n\n")[0], flags=re.M)
    labels, texts = ["", *pieces[1::2]], pieces[::2]
    return {label: " ".join(text.split()) for label, text in zip(labels, texts, strict=True)}


def letters(text):
    return re.sub(r"[\s`]", "", text)


def assert_saving_agrees(saving, finding, report):
    sizes = [float(n) * UNITS[unit] for n, unit in re.findall(r"([\d.]+) ([KMG]iB|B)", saving)]
    known = [finding["bytes"]]
    if " with " in saving:
        known = [option["saves_bytes"] for option in report["gpu_memory"]["options"]]
    assert sizes
    assert all(pytest.approx(size, rel=0.006) in known for size in sizes)


def assert_tells_the_problem(parts, finding, report):
    ids = ", ".join(one["cause"] for one in (finding, report["ending"]) if one)
    assert parts[""].startswith(f"PROBLEM ({ids})")
    assert parts[""].endswith(finding["summary"])
    if report["ending"]:
        assert report["ending"]["summary"] in parts[""]
    place = " ".join(filter(None, (finding["location"], finding["source"])))
    assert parts.get("Where", "") == place
    assert finding["remedy"].startswith(parts["Change"])
    if finding["cause"] in NO_KNOWN_SAVING:
        assert "Saves" not in parts
    else:
        assert_saving_agrees(parts["Saves"], finding, report)


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.name.partition(".")[0])
def test_the_answer_comes_first_and_is_plain(recording):
    folder = unpacked(recording)
    report, text = report_of(folder), rendered(folder, "text")
    parts = parts_of(text)
    found = problems(report)
    if found:
        assert_tells_the_problem(parts, found[0], report)
    elif report["ending"]:
        assert parts[""] == "PROBLEM ({cause}): {summary}".format_map(report["ending"])
    else:
        assert re.match(r"(No problem found|Too short to judge)\. RAM peaked at .*% of the", text)

    parts[""] = re.sub(r"^PROBLEM .*?: ", "", parts[""])
    for words in parts.values():
        assert not re.search("__main__|<locals>|<closure>", words)
    prose = [words for label, words in parts.items() if label != "Where"]
    prose += [finding[key] for finding in report["findings"] for key in ("summary", "remedy")]
    assert not JARGON.findall(re.sub("`.*?`", "", " ".join(prose)))

    markdown = Markdown(rendered(folder, "markdown").partition("### Evidence")[0]).text
    [card] = re.findall(r'<article id="answer".*?</article>', rendered(folder, "html"))
    for shown in (markdown, html.unescape(re.sub("<.*?>", "", card))):
        assert all(label in shown for label in parts)
        assert all(letters(parts[label]) in letters(shown) for label in parts.keys() - {"Where"})
        assert all(word in shown for word in parts.get("Where", "").split())

    if len(report["attempts"]) == 1:
        assert sum(-(-len(line) // 80) or 1 for line in text.splitlines()) <= 24
    else:  # what lowtide did is never left out, so the answer is repeated where it can be seen
        assert text.splitlines()[-1].startswith(f"In short ({found[0]['cause']}): RAM use")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mixed-objects-and-native", r"RAM use grows 4\d\.\d MiB per epoch"),  # half of it each
        ("gpu-halves-the-batch", "ran out of GPU memory, and went on"),
        ("gpu-large-state-and-batch", "The batch needs .+ more"),
    ],
)
def test_the_answer_leaves_out_nothing_that_its_figures_rest_on(name, words):
    text = rendered(unpacked(DATA / f"causes/{name}.jsonl.gz"), "text")
    assert re.search(words, parts_of(text)[""])


def test_a_gpu_account_that_was_cut_short_says_so():
    folder = unpacked(DATA / "causes/gpu-large-state-and-batch.jsonl.gz")
    assert "ran out of time" not in rendered(folder, "markdown")
    recording, moment = Path("recording.jsonl"), '"moment":"oom"'
    recording.write_text(recording.read_text().replace(moment, f'{moment},"incomplete":true'))
    assert "the search for owners ran out of time" in rendered(folder, "markdown")
