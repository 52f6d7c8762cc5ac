"""The rules of docs/architecture.md, read off the sources."""

import ast
import re
import sys

import pytest
from harness import ROOT

SOURCES = ROOT / "src"
PROBE = sorted((ROOT / "python" / "lowtide" / "probe").rglob("*.py"))
FOLDERS = sorted(folder.name for folder in SOURCES.iterdir())
LAYERS = re.findall(r"^add_layer\((.+)\)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)
ARROWS = {name: below for name, *below in map(str.split, LAYERS)}
ARROWS |= {"cli": list(ARROWS), "bindings": ["store"]}

INPUT_AND_OUTPUT = (
    r'#include "base/(?!budget\.h|error\.h|memory_split\.h|text\.h|units\.h)'
    r'|#include "recording/(reader|writer)\.h'
    r"|#include <((?!fmt/).*\.h|[fio]+stream|filesystem|cstdio|chrono|ctime|thread)>"
)
PRINTING = (
    r"std::c(out|err|log)\b|fmt::print|\b(f?printf|f?puts|perror)\("
    r"|write\w*\(\s*(STD(OUT|ERR)_FILENO|[12],)"
)


def matches_in(folder, pattern):
    files = [path for path in (SOURCES / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    assert files
    return [(path, found) for path in files for found in re.finditer(pattern, path.read_text())]


def within_reach_of(folder):
    return {folder}.union(*map(within_reach_of, ARROWS[folder]))


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_include_runs_against_the_arrows(folder):
    allowed = "|".join(within_reach_of(folder))
    assert matches_in(folder, rf'#include "(?!({allowed})/).*') == []


@pytest.mark.parametrize("folder", ["diagnose", "guard"])
def test_those_that_judge_do_no_input_or_output(folder):
    assert matches_in(folder, INPUT_AND_OUTPUT) == []


def test_only_the_command_line_prints():
    assert [folder for folder in FOLDERS if matches_in(folder, PRINTING)] == ["cli"]


def test_the_probe_imports_only_itself_and_the_standard_library():
    imported = set()
    for path in PROBE:
        depth = len(path.relative_to(ROOT / "python" / "lowtide" / "probe").parts)
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not 0 < node.level <= depth:
                imported.add("lowtide" if node.level else node.module)
    packages = {name.partition(".")[0] for name in imported}
    assert "atexit" in packages
    assert packages - sys.stdlib_module_names == set()
