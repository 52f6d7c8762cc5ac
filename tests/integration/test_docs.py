"""The manual's links lead somewhere, and its reference agrees with the code in both directions."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support.harness import DATA, ROOT, job, python, saved_recording
from support.harness import lowtide as program
from support.manual.pages import PAGES, Page
from support.manual.samples import run_page, stand_in

COMMANDS = PAGES["reference/commands.md"]
CAUSES = PAGES["reference/causes.md"]
JSON = PAGES["reference/json.md"]


def sources(*patterns):
    paths = [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    assert paths, patterns
    return "".join(path.read_text() for path in paths)


def code_in(text):
    return set(re.findall(r"`([^`\n]+)`", text))


def sections(page):
    """The text under each heading, up to the next one."""
    _, *parts = re.split(r"^#+ (.+)\n", page.text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


# The whole manual


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(name):
    page = PAGES.get(name) or Page(ROOT / name)
    broken = []
    for link in page.links():
        path, _, anchor = link.partition("#")
        target = page.path.parent / path if path else page.path
        is_there = target.exists() and (not anchor or anchor in Page(target).anchors())
        if not is_there and "://" not in link:
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in PAGES["README.md"].links()}
    assert {f"docs/{name}" for name in PAGES if name != "README.md"} - linked == set()


def test_the_pages_that_the_sources_name_exist():
    folders = ("python", "examples", "tests", "benchmarks")
    patterns = [f"{folder}/**/*.py" for folder in folders]
    text = sources(*patterns, "src/**/*.h", "src/**/*.cpp", "Makefile", "pyproject.toml")
    named = set(re.findall(r"(?<!/)\bdocs/[\w/-]+\.\w+", text))
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_page_with_a_sample_is_run_by_a_test():
    tests = [path.read_text() for path in ROOT.glob("tests/**/*.py")]
    runners = "".join(text for text in tests if "support.manual" in text)
    for name, page in PAGES.items():
        languages = {language for _, language, _ in page.blocks()}
        assert languages <= {"text", "sh", "python", "json"}, name
        assert f'"{name}"' in runners or not languages & {"sh", "python"}, name


def test_every_make_target_exists():
    targets = set(re.findall(r"`make ([a-z0-9_-]+)`", sources("README.md", "docs/**/*.md")))
    assert "demo" in targets
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


# Samples


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reference/commands.md", "healthy"),
        ("reference/causes.md", "(retained-graph)"),
        ("reference/rescue.md", "without needing a rescue"),
        ("reference/fix.md", "report.html"),
    ],
)
def test_samples_run(name, expected):
    stand_in("train.py")
    _, output = run_page(name)
    assert expected in " ".join(output.split())


def test_the_sample_of_fit_runs():
    Path("train.py").write_text("import torch; torch.ones(1, device='cuda')")
    _, output = run_page("reference/fit.md")
    assert re.search(r"`batch` = 64 fits .*A100", output)


def test_the_walk_through_quotes_the_real_code():
    code = sources(
        "src/monitor/diagnose/**/*.*", "src/report/**/*.cpp", "tests/support/causes/*.py"
    )
    quotes = "".join(text for _, _, text in PAGES["internals/adding-a-cause.md"].blocks())
    lines = {line.strip() for line in quotes.splitlines()} - {"..."}
    assert [line for line in lines if line not in code] == []


# Commands


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def test_the_commands_and_their_options_are_those_of_the_help():
    commands = re.findall(r"^  (\w+)  ", program("--help").stdout, re.MULTILINE)
    assert set(commands) == COMMANDS.names_in_table("Command")
    for command in commands:
        help_text, section = program(command, "--help").stdout, sections(COMMANDS)[command]
        assert re.search(r"Usage: (.*)", help_text)[1] in code_in(section)
        real = re.findall(r"^ {2,10}(?:-\w, *)?--[a-z-]+", help_text, re.MULTILINE)
        documented = re.findall(r"^\| (`-.*?`) \|", section, re.MULTILINE)
        assert flags_in(" ".join(documented)) | {"-h", "--help"} == flags_in(" ".join(real))


def test_the_exit_codes_are_the_program_s():
    codes = re.findall(r"constexpr int \w+ = (\d+);", sources("src/cli/commands.h"))
    assert COMMANDS.names_in_table("Code") == {"0", *codes}


def test_the_environment_variables_are_the_program_s():
    real = set(re.findall(r'"(LOWTIDE_\w+)', sources("src/**/*.cpp", "python/**/*.py")))
    assert COMMANDS.names_in_table("Variable") == real | {"PYTHONPATH"}
    real = set(re.findall(r'"(SIMULATED_GPU_\w+)', sources("src/simulated_gpu/**/*.cpp")))
    assert PAGES["internals/simulated-gpu.md"].names_in_table("Variable") == real


def test_the_cards_are_the_program_s():
    row = r"""\{"(.+?)", (\d+), ".+", (\d+)'(\d+), (\d+), "(.+?)","""
    cards = re.findall(row, sources("src/monitor/fit/cards.cpp"))
    models = [card[0] for card in cards]
    real = {
        (f"{model}-{size}G" if models.count(model) > 1 else model, f"{gb},{mb}", *rest)
        for model, size, gb, mb, *rest in cards
    }
    row = r"`(\S+)`[ †]+\| ([\d,]+) \| (\d+) \| ([\d.]+) "
    assert real
    assert set(re.findall(row, PAGES["reference/fit.md"].text)) == real


# Ids and JSON

ENUMS = {
    name: set(re.findall(r'"(.+?)"', body))
    for name, body in re.findall(
        r"auto enum_names\((\w+) .*?\{\n(.*?)\n\}", sources("src/**/*.h"), re.DOTALL
    )
}
ONLY_IN_RECORDINGS = {"RescueRequest", "SavedForm", "ModelUse", "Equality"}
JSON_WRITERS = sources("src/report/**/*json*.cpp")


def test_each_cause_has_a_heading():
    assert code_in(" ".join(sections(CAUSES))) == ENUMS["Cause"]


TABLES_OF_IDS = {
    "EndingCause": ("reference/causes.md", "Ending"),
    "Verdict": ("reference/fit.md", "Verdict"),
    "OwnerKind": ("reference/gpu.md", "Owner"),
    "GpuChange": ("reference/gpu.md", "Change"),
}


@pytest.mark.parametrize("enum", TABLES_OF_IDS)
def test_a_table_of_ids_is_the_program_s(enum):
    page, title = TABLES_OF_IDS[enum]
    assert PAGES[page].names_in_table(title) == ENUMS[enum]


def test_the_reasons_for_no_rescue_are_the_program_s():
    of_endings = re.findall(r'return \{"([a-z-]+)",', sources("src/report/**/rescues.cpp"))
    assert JSON.names_in_table("Reason") == ENUMS["Obstacle"] | set(of_endings)


def test_the_actions_of_fix_are_the_probe_s():
    action = r'"((?:file-backed|share|stream|whole|trim|collect)-[a-z-]+|[a-z]+-fallback)"'
    real = set(re.findall(action, sources("python/lowtide/probe/fixes/*.py")))
    assert PAGES["reference/fix.md"].names_in_table("Action") == real


def assert_in_one_section(names):
    missing = (names - code_in(text) for text in sections(JSON).values())
    assert min(missing, key=len) == set()


def test_every_other_enumerated_value_is_in_the_json_reference():
    for enum in ENUMS.keys() - ONLY_IN_RECORDINGS - TABLES_OF_IDS.keys() - {"Cause"}:
        assert_in_one_section(ENUMS[enum])


def test_every_field_that_is_written_is_in_the_json_reference():
    """Each function writes one kind of object, so one section must have all its fields."""
    for function in JSON_WRITERS.split("\n}\n"):
        assert_in_one_section(set(re.findall(r'(?:\{|write_list\(write, )"(\w+)",', function)))


def test_every_name_in_the_json_reference_is_the_program_s():
    code = sources("src/report/**/*.cpp", "src/monitor/**/*.*", "python/lowtide/probe/**/*.py")
    names = {name for name in code_in(JSON.text) if re.fullmatch(r"[a-z][\w-]*", name)}
    names -= COMMANDS.names_in_table("Command")
    assert [name for name in names if f'"{name}"' not in code] == []


def json_of(command, *arguments):
    return json.loads(program(command, "--format=json", *arguments).stdout)


def test_the_json_tables_have_the_fields_of_real_outputs(watch):
    fields = JSON.names_in_table
    run = watch(*python("raise KeyError"), expect=1)
    assert run.report.keys() == fields("Report") | fields("Attempt")
    assert run.report["attempts"][0].keys() == fields("Attempt")
    assert run.report["nodes"][0].keys() == fields("Node") | fields("Attempt")
    assert run.report["ending"].keys() == fields("Ending")

    leak = json_of("report", DATA / "format-1-census")
    assert leak["findings"][0].keys() == fields("Finding")
    assert leak["epochs"][0].keys() == fields("Epoch")
    assert leak["processes"][0].keys() == fields("Process")
    assert json_of("report", DATA / "format-1-nodes")["ranks"][0].keys() == fields("Rank")

    Path("gpu").write_bytes(saved_recording("activations"))
    assert json_of("report", "gpu")["gpu_memory"].keys() == fields("GPU memory")

    comparison = json_of("compare", run.folder, run.folder)
    assert comparison.keys() == fields("Comparison")
    assert comparison["before"].keys() == fields("Figures of a run") | {"recording", "command"}

    experiment = json_of(
        "isolate", "--vary-env", "MODE", "a", "b", "--", *job("monitor/manual_train")
    )
    assert experiment.keys() == fields("Experiment")
    assert experiment["runs"][0].keys() == fields("Figures of a run") | fields("Trial")

    answer = json_of("fit", "--gpu", "1G", "--", "true")
    assert answer.keys() == run.report.keys() | {"fits", "largest", "fit"}
    assert answer["fit"].keys() == fields("Fit")
