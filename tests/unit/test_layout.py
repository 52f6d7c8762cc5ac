"""The rules of docs/internals/architecture.md, checked against the sources."""

import ast
import graphlib
import re
import sys
from collections import Counter, defaultdict
from functools import cache

import pytest
from support.harness import ROOT

MAX_FILES_IN_A_FOLDER = 25
SOURCE_SUFFIXES = (".h", ".cpp", ".py", ".pyi", ".js")


def assert_no_cycle(graph):
    graphlib.TopologicalSorter({node: used - {node} for node, used in graph.items()}).prepare()


@pytest.mark.parametrize("top", ["src", "python", "tests", "benchmarks", "examples"])
def test_no_folder_has_too_many_files(top):
    sizes = Counter(p.parent for p in (ROOT / top).rglob("*") if p.suffix in SOURCE_SUFFIXES)
    assert [folder for folder, size in sizes.items() if size > MAX_FILES_IN_A_FOLDER] == []


# C++

CPP = {
    str(path.relative_to(ROOT / "src")): path.read_text()
    for path in sorted((ROOT / "src").rglob("*"))
    if path.suffix in (".h", ".cpp")
}
_LAYERS = re.findall(r"^add_layer\((.+)\)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)
_FOLDER_OF = {layer.split()[0].rpartition("/")[2]: layer.split()[0] for layer in _LAYERS}
USES = {folder: [_FOLDER_OF[name] for name in used] for folder, *used in map(str.split, _LAYERS)}
USES |= {"cli": ["report", "checkpoint/store"], "bindings": ["checkpoint/store"]}
USES |= {"fix_library": []}
USES |= {"simulated_gpu/model": [], "simulated_gpu/api": ["simulated_gpu/model"]}

# The C++ standard library's headers have no suffix.
SYSTEM_HEADER = (
    r"#include <(?!fmt/|nanobind/|(imm)?intrin\.h|cpuid\.h)[\w/]+\.h>|#include <csignal>"
)
SYSTEM_CALL = r"(?<![\w>])::[a-z_]+\(|\b(errno(?! \w)|[pug]id_t|O_[A-Z]{4,})\b"
INPUT_OR_OUTPUT = (
    r'#include "(platform/(file|folder|clock|lock|child|socket)|monitor/recording/(reader|writer))'
    r"|#include <([fio]+stream|cstdio|chrono|ctime|thread)>|filesystem::(?!path\b)"
)
PRINTING = r"std::c(out|err|log)\b|fmt::print|\b(f?printf|f?puts|perror)\(|write_std(out|err)\("


def files_in(*folders):
    files = [name for name in CPP if name.startswith(tuple(f"{folder}/" for folder in folders))]
    assert files
    return files


def matches(pattern, files):
    """(file, text) for each match outside comments."""
    code = {name: re.sub(r"(?<!:)//.*", "", CPP[name]) for name in files}
    return [(name, found[0]) for name in files for found in re.finditer(pattern, code[name])]


def reachable_from(layer):
    return {layer}.union(*map(reachable_from, USES[layer]))


def test_every_cpp_file_is_in_a_layer():
    assert files_in(*USES) == list(CPP)


@pytest.mark.parametrize("layer", USES)
def test_a_layer_includes_only_those_below_it(layer):
    allowed = "|".join(reachable_from(layer))
    assert matches(rf'#include "(?!({allowed})/).*', files_in(layer)) == []


def test_no_cpp_modules_include_each_other():
    """A module is a header with its source file."""
    graph = defaultdict(set)
    for name, text in CPP.items():
        graph[name.rpartition(".")[0]] |= set(re.findall(r'#include "(.+)\.h"', text))
    assert_no_cycle(graph)


@pytest.mark.parametrize(
    "pattern",
    [SYSTEM_HEADER, SYSTEM_CALL, '#include "platform/(linux|windows)/'],
    ids=["headers", "calls", "includes"],
)
def test_only_the_platform_folder_knows_the_operating_system(pattern):
    """The two libraries that a job loads are apart from the rest, and stand in for Linux ones."""
    native = files_in("platform/linux", "platform/windows", "simulated_gpu", "fix_library")
    assert matches(pattern, native)
    assert matches(pattern, [name for name in CPP if name not in native]) == []


def test_nothing_above_the_platform_folder_is_compiled_for_one_system():
    """The kernels differ by processor, and by how a compiler spells that."""
    exempt = files_in("platform/linux", "platform/windows", "checkpoint/tensor")
    assert matches(r"#\s*(el)?if.*", [name for name in CPP if name not in exempt]) == []
    assert matches(r"WIN32|WIN64|MINGW|__linux|__unix", files_in("checkpoint/tensor")) == []


def test_summaries_diagnoses_and_policies_do_no_input_or_output():
    files = files_in("monitor/summary", "monitor/diagnose", "monitor/policy")
    assert matches(INPUT_OR_OUTPUT, files) == []


def test_detectors_write_no_sentences():
    files = files_in("monitor/summary", "monitor/diagnose")
    assert matches(r'"[A-Z`][^"\n]* [^"\n]* [^"\n]*\."', files) == []


def test_only_the_command_line_prints():
    printing = {name.partition("/")[0] for name, _ in matches(PRINTING, CPP)}
    assert printing == {"cli", "platform", "simulated_gpu"}


def test_no_two_types_share_a_name():
    """The linker would merge their inline functions, with no error."""
    unnamed_namespace = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
    definition = re.compile(r"^(?:struct|class|enum class) (\w+)(?: final)? [:{]", re.MULTILINE)
    names = Counter()
    for text in (text for name, text in CPP.items() if not name.startswith("platform/windows/")):
        for block in unnamed_namespace.sub("", text).split("\nnamespace ")[1:]:
            names.update(f"{block.split()[0]}::{name}" for name in definition.findall(block))
    assert names["lowtide::Finding"] == 1
    assert [name for name, count in names.items() if count > 1] == []


# Python

PYTHON = {
    ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for path in sorted((ROOT / "python" / "lowtide").rglob("*.py"))
}
PROBE = [module for module in PYTHON if f"{module}.".startswith("lowtide.probe.")]

# Each folder may import those before it. "" stands for the modules beside the folders.
FOLDER_ORDER = {
    "lowtide": [
        "",
        "_watching",
        "_state",
        "_io",
        "_distributed",
        "_checkpoints",
        "_validation",
        "integrations",
    ],
    "lowtide._io": ["", "saving", "loading", "save_patches"],
    "lowtide.probe": ["", "census", "gpu", "hooks", "rescue", "fixes", "inputs", "fit"],
}


@cache
def imports_of(module):
    """A module's imports, including those inside functions and under TYPE_CHECKING."""
    path, imported = PYTHON[module], set()
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    version = (3, 9) if module in PROBE else (3, 10)
    for node in ast.walk(ast.parse(path.read_text(), feature_version=version)):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else None
            source = ".".join(filter(None, [base, node.module]))
            names = (f"{source}.{alias.name}" for alias in node.names)
            imported |= {name if name in PYTHON else source for name in names}
    return imported


def folder_of(module, package):
    name = module.removeprefix(f"{package}.").partition(".")[0]
    return name if PYTHON[f"{package}.{name}"].name == "__init__.py" else ""


@pytest.mark.parametrize("package", FOLDER_ORDER)
def test_a_python_folder_imports_only_those_before_it(package):
    """The package's own __init__.py joins the folders, and so stands above them."""
    modules = PROBE if package == "lowtide.probe" else PYTHON.keys() - PROBE
    members = [module for module in modules if module.startswith(f"{package}.")]
    rank = {m: FOLDER_ORDER[package].index(folder_of(m, package)) for m in members}
    upwards = [(m, used) for m in rank for used in imports_of(m) if rank.get(used, 0) > rank[m]]
    assert upwards == []


def test_no_python_modules_import_each_other():
    graph = {module: imports_of(module) & PYTHON.keys() for module in PYTHON}
    for used in graph.values():
        used.discard("lowtide")  # for `from lowtide import _core`, which is compiled
    assert_no_cycle(graph)


def test_the_package_does_not_import_the_probe():
    assert [module for module in PYTHON.keys() - PROBE if imports_of(module) & set(PROBE)] == []


def test_the_probe_imports_only_itself_and_the_standard_library():
    others = set().union(*map(imports_of, PROBE)).difference(PROBE)
    packages = {name.partition(".")[0] for name in others}
    assert "atexit" in packages
    assert packages - sys.stdlib_module_names == set()


def public_names(module):
    """Each constant, and each function and class with its arguments."""
    names = set()
    for node in ast.parse(PYTHON[module].read_text()).body:
        if isinstance(node, ast.FunctionDef):
            names.add(f"{node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}")
        elif isinstance(node, ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names.add(ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target))
    return {name for name in names if not name.startswith(("_", "(_"))}


def test_the_probe_asks_each_system_the_same_and_only_through_one_module():
    sides = {"lowtide.probe.linux", "lowtide.probe.windows"}
    assert public_names("lowtide.probe.linux") == public_names("lowtide.probe.windows")
    assert [module for module in PROBE if imports_of(module) & sides] == ["lowtide.probe.system"]
    checks = [m for m in PROBE if re.search(r"sys\.platform|os\.name\b", PYTHON[m].read_text())]
    assert checks == ["lowtide.probe.system"]
