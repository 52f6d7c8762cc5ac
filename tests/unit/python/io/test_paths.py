"""Where a path leads: `~`, URLs, links and a change of directory."""

import os
import shutil
from pathlib import Path

import lowtide
import pytest
import torch
from lowtide._io.arguments import as_path
from support.checkpoint_folders import filled, resumed, state_at
from support.files import INDEX
from support.frameworks import contents_of
from support.tensors import assert_same

OLD, NEW = ({"a": torch.full((9,), n), "b": torch.full((9,), n)} for n in (1.0, 2.0))
NAMES = ["x.safetensors", "x.pt", INDEX]


def park_to(folder):
    with lowtide.validation(park=[torch.nn.Linear(2, 2)], park_to=folder):
        pass


USES = [
    lowtide.Checkpoints,
    lambda path: lowtide.save(NEW, path, format="torch"),
    lowtide.load,
    park_to,
]


@pytest.fixture
def home(monkeypatch):
    os.mkdir("home")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, os.path.abspath("home"))


@pytest.mark.parametrize("url", ["s3://b/run", "gs://b", "hf://a/b", "simplecache::s3://b/run"])
@pytest.mark.parametrize("form", [str, Path, os.path.abspath])
def test_a_url_is_refused(url, form):
    for use in USES:
        with pytest.raises(lowtide.UsageError, match="is a URL"):
            use(form(url))
    assert os.listdir() == ["tmp"]


@pytest.mark.parametrize(("path", "why"), [("", "not a path"), ("~no-one/run", "home folder")])
def test_a_path_that_leads_nowhere_is_refused(path, why):
    for use in USES:
        with pytest.raises(lowtide.UsageError, match=why):
            use(path)


@pytest.mark.parametrize("path", ["12:30/x.pt", "lr:0.1/x.pt", "~draft.pt", "a/~/x.pt", "x:"])
def test_other_names_with_a_colon_or_a_tilde_are_ordinary(path):
    assert as_path(path) == Path(path)


def test_a_tilde_is_the_home_folder(home):
    lowtide.Checkpoints("~/run").save(1, NEW)
    lowtide.save(NEW, Path("~/x.pt"))
    assert_same(lowtide.load("~/x.pt"), NEW)
    assert sorted(os.listdir("home")) == ["run", "x.pt"]
    assert not os.path.exists("~")


def test_a_tilde_may_name_another_user():
    assert as_path("~root/run") == Path("~root/run").expanduser()


def test_a_run_in_a_folder_named_tilde_does_not_start_again(home):
    lowtide.Checkpoints("./~/run").save(1, NEW)
    with pytest.raises(lowtide.UsageError, match="move that there"):
        lowtide.Checkpoints("~/run")


@pytest.mark.parametrize("name", NAMES)
def test_a_change_of_directory_during_a_save_moves_nothing(name):
    os.mkdir("elsewhere")
    checkpoints = lowtide.Checkpoints("run")
    moving = lowtide.deferred(lambda: os.chdir("elsewhere") or NEW["a"], (9,), torch.float32)
    lowtide.save({**NEW, "a": moving}, name)
    checkpoints.save(1, NEW)
    assert (os.listdir(), os.listdir("../run")) == ([], ["step-000000001.pt"])
    assert_same(lowtide.load(f"../{name}"), NEW)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("links_all", [False, True])
def test_a_save_over_a_link_leaves_the_original(name, link, links_all):
    for folder in ("original", "linked"):
        os.mkdir(folder)
    lowtide.save(OLD, f"original/{name}")
    before = contents_of("original")
    for each in os.listdir("original") if links_all else [name]:
        link(os.path.abspath(f"original/{each}"), f"linked/{each}")
    lowtide.save(NEW, f"linked/{name}")
    assert_same(lowtide.load(f"linked/{name}"), NEW)
    assert contents_of("original") == before
    assert len(os.listdir("linked")) == len(before)


def test_a_broken_link_is_replaced_and_a_linked_folder_followed():
    os.mkdir("real")
    os.symlink("real", "run")
    os.symlink("../gone.pt", "real/x.pt")
    lowtide.save(NEW, "run/x.pt")
    filled(1)
    assert sorted(os.listdir()) == ["real", "run", "tmp"]
    assert sorted(os.listdir("real")) == ["step-000000001.pt", "x.pt"]


def test_a_descriptor_s_path_names_its_file():
    with open("x.pt", "wb") as file:
        lowtide.save(NEW, f"/dev/fd/{file.fileno()}", format="torch")
    assert_same(lowtide.load("x.pt"), NEW)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_replacing_and_pruning_linked_steps_leaves_the_originals(link):
    filled(1, 2)
    os.rename("run", "original")
    before = contents_of("original")
    shutil.copytree(os.path.abspath("original"), "run", copy_function=link)
    assert resumed() == 2
    checkpoints = lowtide.Checkpoints("run", keep=1)
    assert torch.load(checkpoints.save(2, state_at(7)))["note"] == "step 7"
    checkpoints.save(3, state_at(3))
    assert contents_of("original") == before
