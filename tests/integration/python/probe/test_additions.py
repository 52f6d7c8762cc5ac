"""A census names the whole holder, its size, and the statement that adds to it."""

import json
import subprocess

import pytest
from support.causes.holder_shapes import SHAPES
from support.harness import MiB, job


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("shape") for name in SHAPES}
    for name, shape in SHAPES.items():
        (folders[name] / "job.py").write_text(shape.source)
        (folders[name] / "other.py").write_text(shape.other)
        (folders[name] / "census").write_text(shape.census)
    subprocess.run(job("monitor/take_censuses", *folders.values()), check=True)
    return folders


def marked_line(folder):
    [location] = [
        f"{file}:{number}"
        for file in (folder / "job.py", folder / "other.py")
        for number, line in enumerate(file.read_text().splitlines(), start=1)
        if line.endswith("# adds")
    ]
    return location


@pytest.mark.parametrize("name", SHAPES)
def test_the_holder_and_its_line_are_named(folders, name):
    shape, census = SHAPES[name], json.loads((folders[name] / "census.json").read_text())
    assert "fault" not in census, census["fault"]
    holders = census["holders"] + [census.get("garbage", {})] * (shape.census == "garbage")
    by_path = {(x.get("path") or "").removeprefix("__main__."): x for x in holders}
    assert shape.path in list(by_path)
    found = by_path[shape.path] | (by_path[shape.path]["addition"] or {"line": None})
    assert found["line"] == marked_line(folders[name])
    for field, expected in shape.fields.items():
        if field in ("bytes", "beyond_views"):
            assert found.get(field, 0) == pytest.approx(expected, rel=0.15, abs=MiB), field
        elif field == "graph_steps":
            assert 0.85 * expected <= found[field] <= expected
        else:
            assert found[field] == expected
