"""`lowtide.load`: filling live objects in place, mismatches, damage and other writers' files."""

import copy
import os
import zipfile
from pathlib import Path

import lowtide
import pytest
import safetensors.torch
import torch
from support.files import header_of
from support.tensors import FORMATS, assert_same, damage, data_parallel, small_model, train
from torch import nn


@pytest.mark.parametrize("path", FORMATS)
def test_a_module_is_filled_in_place_and_cast(path):
    source, target = small_model(0), small_model(1).bfloat16()
    addresses = [tensor.data_ptr() for tensor in target.state_dict().values()]
    lowtide.save(source.state_dict(), path)
    assert lowtide.load(path, into=target) is target
    assert_same(target.state_dict(), source.bfloat16().state_dict())
    assert [tensor.data_ptr() for tensor in target.state_dict().values()] == addresses


def test_autograd_notices_that_weights_changed():
    model = small_model(0)
    lowtide.save(model, "x.pt")
    loss = model(torch.randn(3, 4)).sum()
    lowtide.load("x.pt", into=model)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_every_difference_is_listed_before_anything_changes():
    saved = small_model(0, width=9).state_dict()
    saved["extra"] = saved.pop("2.bias")
    lowtide.save({"first": torch.zeros(2), "model": saved, "best": 1.0}, "x.pt")
    target = {"first": torch.ones(2), "model": small_model(1), "best": 0.0}
    with pytest.raises(lowtide.MismatchError) as error:
        lowtide.load("x.pt", into=target)
    assert "state['model']['0.weight'] has the shape [8, 4] here, but [9, 4]" in str(error.value)
    assert "['2.bias'] is missing from the file" in str(error.value)
    assert "['extra'] is only in the file" in str(error.value)
    assert_same(target["model"].state_dict(), small_model(1).state_dict())
    assert_same([target["first"], target["best"]], [torch.ones(2), 0.0])


def test_without_strict_names_may_differ_but_not_shapes():
    lowtide.save({"a": torch.zeros(2), "b": torch.zeros(2)}, "x.safetensors")
    target = {"a": torch.ones(2), "c": torch.ones(2)}
    with pytest.warns(UserWarning, match=r"(?s)missing from the file: 'c'.*only in the file: 'b'"):
        lowtide.load("x.safetensors", into=target, strict=False)
    assert_same(target, {"a": torch.zeros(2), "c": torch.ones(2)})
    with pytest.raises(lowtide.MismatchError):
        lowtide.load("x.safetensors", into={"a": torch.ones(3)}, strict=False)
    with pytest.warns(UserWarning, match="nothing was loaded") as warned:
        lowtide.load("x.safetensors", into=small_model(0), strict=False)
    assert warned[0].filename == __file__


@pytest.mark.parametrize(
    ("saved", "live", "message"),
    [
        (3, torch.ones(1), "a plain tensor here, but a int"),
        (torch.ones(2, device="meta"), torch.ones(2), "without data"),
        (torch.ones(2, dtype=torch.cfloat), torch.ones(2), "complex64 in the file"),
        (torch.tensor(0.93), torch.tensor(0), "int64 here, but torch.float32"),
        ([torch.ones(1), torch.zeros(1)], [torch.ones(1)] * 2, "same memory as"),
        (torch.arange(2.0), torch.ones(1).expand(2), "expanded view"),
        ([torch.ones(1)], [torch.ones(1)] * 2, "2 items here, but 1"),
        (torch.ones(1), nn.Linear(1, 1), "not a state dict"),
        ({}, torch.optim.SGD([torch.ones(1)]), "optimizer here"),
    ],
)
def test_values_of_the_wrong_kind(saved, live, message):
    torch.save({"x": saved}, "x.pt")
    with pytest.raises(lowtide.MismatchError, match=message):
        lowtide.load("x.pt", into={"x": live})


def test_plain_data_is_replaced_and_containers_keep_their_identity():
    lowtide.save({"best": 0.5, "log": [1, torch.ones(1)], "inner": {"n": [2]}, "late": {}}, "x.pt")
    log, inner = [], {"old": 1, "n": (deep := [])}
    target = lowtide.load("x.pt", into={"best": None, "log": log, "inner": inner, "late": None})
    assert_same([target["best"], log, inner, deep], [0.5, [1, torch.ones(1)], {"n": [2]}, [2]])
    assert_same(lowtide.load("x.pt", into={}), target)


@pytest.mark.parametrize(
    ("first", "second"),
    [([1], [2]), ({"n": 1}, {"n": 1, "m": 2}), ({1}, {2}), ([torch.ones(1)], [torch.zeros(1)])],
)
def test_one_container_under_two_keys_cannot_take_two_values(first, second):
    lowtide.save({"train": first, "inner": {"val": second}}, "x.pt")
    shared = type(first)()
    with pytest.raises(lowtide.MismatchError, match=r"\['val'\] is the same \w+ as state\['train"):
        lowtide.load("x.pt", into={"train": shared, "inner": {"val": shared}})
    assert not shared


def test_one_container_under_two_keys_takes_equal_values():
    lowtide.save({name: [1, float("nan"), torch.ones(1)] for name in "ab"}, "x.pt")
    shared = []
    lowtide.load("x.pt", into={"a": shared, "b": shared})
    assert_same(shared[::2], [1, torch.ones(1)])


def tied_model():
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
    model[2].weight = model[0].weight
    model[2].bias.requires_grad_(False)
    return model


@pytest.mark.parametrize("path", FORMATS)
def test_a_module_on_meta_is_materialised_with_its_ties(path):
    source = tied_model()
    lowtide.save(source, path)
    with torch.device("meta"):
        target = tied_model()
        optimizer = torch.optim.SGD(target.parameters())
        lowtide.load(path, into=target, dtype=torch.bfloat16)
    assert_same(target.state_dict(), source.bfloat16().state_dict())
    assert target[2].weight is target[0].weight is optimizer.param_groups[0]["params"][0]
    assert [p.requires_grad for p in target.parameters()] == [True, True, True, False]


def test_what_stays_on_meta_is_named():
    lowtide.save(nn.Linear(2, 2), "x.pt")
    target = nn.Linear(2, 2, device="meta")
    target.register_buffer("table", torch.ones(2, device="meta"), persistent=False)
    with pytest.warns(UserWarning, match="stay on meta: table"):
        lowtide.load("x.pt", into=target)


class Counting(nn.Linear):
    def __init__(self, seen):
        super().__init__(2, 2)
        self.seen = seen

    def get_extra_state(self):
        return torch.arange(self.seen)

    def set_extra_state(self, state):
        self.seen = len(state)


def test_extra_state_and_hooks_work():
    lowtide.save(Counting(seen=5), "x.pt")
    target, calls = Counting(seen=0), []
    target.register_load_state_dict_post_hook(lambda module, keys: calls.append(module.seen))
    lowtide.load("x.pt", into=target)
    assert calls == [5]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["lazy", "quantised", "observer"])
def test_modules_that_shape_themselves(kind):
    quantisation = torch.ao.quantization
    make = {
        "lazy": lambda: nn.LazyLinear(3),
        "quantised": lambda: quantisation.quantize_dynamic(nn.Sequential(nn.Linear(4, 3))),
        "observer": quantisation.default_per_channel_weight_fake_quant,
    }[kind]
    source, batch = make(), torch.randn(2, 4)
    source(batch * 3)
    lowtide.save(source, "x.pt")
    assert_same(lowtide.load("x.pt", into=make())(batch), source(batch))


def test_the_prefixes_of_wrappers_are_optional():
    source = small_model(0)
    for saved in (source, data_parallel(source)):
        torch.save(saved.state_dict(), "x.pt")
        target = small_model(1)
        lowtide.load("x.pt", into=torch.compile(data_parallel(target)))
        assert_same(target.state_dict(), source.state_dict())


def test_a_batch_norm_from_before_its_counter_loads():
    saved = {n: t for n, t in small_model(0).state_dict().items() if "tracked" not in n}
    torch.save(saved, "x.pt")
    assert_same(lowtide.load("x.pt", into=small_model(1))[0].weight, saved["0.weight"])


OPTIMIZERS = ["Adam", "AdamW", "NAdam", "ASGD", "Adafactor", "Adagrad", "RMSprop", "SGD"]


@pytest.mark.parametrize("has_stepped", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_optimizer_goes_on_as_if_never_stopped(kind, dtype, has_stepped):
    def build(seed, lr):
        model = small_model(seed).to(dtype)
        options = {"momentum": 0.9} if kind == "SGD" else {}
        return {"m": model, "o": getattr(torch.optim, kind)(model.parameters(), lr=lr, **options)}

    source, target = build(0, 0.01), build(1, 0.5)
    train(*source.values(), steps=2)
    train(*target.values(), steps=has_stepped)
    addresses = [t.data_ptr() for state in target["o"].state.values() for t in state.values()]
    torch.save({name: value.state_dict() for name, value in source.items()}, "x.pt")
    lowtide.load("x.pt", into=target)
    now = [t.data_ptr() for state in target["o"].state.values() for t in state.values()]
    assert now == addresses or not addresses
    for run in (source, target):
        torch.manual_seed(5)
        train(*run.values())
    assert_same(target["o"].state_dict(), source["o"].state_dict())
    assert_same(target["m"].state_dict(), source["m"].state_dict())


class Overriding(torch.optim.Optimizer):
    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)


@pytest.mark.parametrize("kind", [torch.optim.Optimizer, Overriding])
def test_a_fresh_optimizer_gets_the_saved_dtypes(kind):
    weight = torch.ones(4, dtype=torch.bfloat16)
    source = kind([weight], {})
    codes = torch.tensor([1, 255], dtype=torch.uint8)
    source.state[weight] = {"moment": torch.randn(4), "codes": codes, "mode": "fast", "n": [codes]}
    lowtide.save(source, "x.pt")
    assert_same(lowtide.load("x.pt", into=kind([weight], {})).state[weight], source.state[weight])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.optim.Adam(small_model(0, width=9).parameters()), r"\[8, 4\].*\[9, 4\]"),
        (lambda: torch.optim.Adam(small_model(0)[0].parameters()), r"\[2\] parameters.*\[6\]"),
        (lambda: torch.optim.RMSprop(small_model(0).parameters()), "RMSprop here.*no alpha"),
    ],
)
def test_an_optimizer_that_does_not_fit_is_refused(make, message):
    model = small_model(0)
    source = torch.optim.Adam(model.parameters())
    train(model, source)
    lowtide.save(source, "x.pt")
    with pytest.raises(lowtide.MismatchError, match=message):
        lowtide.load("x.pt", into=make())


class Averager:
    def __init__(self, value, seen):
        self.state = {"shadow": [torch.full((9999,), value)], "seen": torch.arange(seen)}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_other_objects_reuse_their_tensors_and_may_grow():
    source, target = Averager(1.0, seen=4), Averager(0.0, seen=0)
    shadow = target.state["shadow"][0]
    lowtide.save(source, "x.pt")
    assert_same(lowtide.load("x.pt", into=target).state, source.state)
    assert target.state["shadow"][0] is shadow


def test_an_object_that_resets_itself_before_it_copies():
    class Resetting(Averager):
        def load_state_dict(self, state):
            self.state["shadow"][0].zero_().add_(state["shadow"][0])

    lowtide.save(Resetting(5.0, seen=0), "x.pt")
    assert lowtide.load("x.pt", into=Resetting(1.0, seen=0)).state["shadow"][0].unique() == 5


def test_an_alias_of_the_model_does_not_overwrite_it():
    model = small_model(0)
    lowtide.save({"model": model.state_dict(), "best": small_model(1).state_dict()}, "x.pt")
    with pytest.raises(lowtide.MismatchError, match=r"same memory as state\['model'\]"):
        lowtide.load("x.pt", into={"model": model, "best": model.state_dict()})
    lowtide.save(tied_model(), "x.safetensors")
    lowtide.load("x.safetensors", into=tied_model().state_dict())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make", [lambda: nn.GRU(2, 2), lambda: nn.utils.weight_norm(nn.Linear(2, 2))]
)
def test_modules_that_refer_to_their_weights_are_materialised(make):
    lowtide.save(source := make(), "x.pt")
    with torch.device("meta"):
        target = make()
    lowtide.load("x.pt", into=target)(torch.ones(1, 2))[0].sum().backward()
    assert_same(target(torch.ones(1, 2)), source(torch.ones(1, 2)))


def test_a_wrapper_s_own_weights_are_saved():
    wrapper = data_parallel(nn.Linear(1, 1))
    wrapper.head = nn.Linear(1, 1)
    lowtide.save(wrapper, "x.pt")
    assert_same(torch.load("x.pt"), wrapper.state_dict())


def test_named_parameters_in_another_order_are_refused():
    named = list(nn.Linear(1, 1).named_parameters())
    lowtide.save(torch.optim.SGD(named), "x.pt")
    with pytest.raises(lowtide.MismatchError, match="another order"):
        lowtide.load("x.pt", into=torch.optim.SGD(named[::-1]))


def test_a_lazy_module_resumes_with_its_optimizer():
    def build():
        model = nn.LazyLinear(2)
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}

    source, target = build(), build()
    source["model"](torch.ones(4))
    train(*source.values())
    lowtide.Checkpoints("run").save(1, source)
    lowtide.Checkpoints("run").resume(target)
    assert_same(target["optimizer"].state_dict(), source["optimizer"].state_dict())


@pytest.mark.parametrize("path", ["x.safetensors", "x.pt", "stock.pt"])
def test_damage_is_named_and_says_what_became_of_the_target(path):
    source, target = small_model(0), small_model(1)
    (torch.save if path == "stock.pt" else lowtide.save)(source.state_dict(), path)
    damage(path, source[2].weight)
    with pytest.raises(lowtide.CorruptError, match=r"'2\.weight'.*nothing was changed"):
        lowtide.load(path, into=target)
    assert_same(target.state_dict(), small_model(1).state_dict())
    with pytest.raises(lowtide.CorruptError, match=r"'2\.weight'.*partly overwritten"):
        lowtide.load(path, into=target, verify_first=False)
    with pytest.raises(lowtide.CorruptError, match=r"'2\.weight'"):
        lowtide.load(path)


def test_damage_is_found_in_a_storage_that_is_read_in_part():
    base = torch.randn(100)
    torch.save({"x": base[10:20]}, "x.pt")
    damage("x.pt", base[12:15])
    with pytest.raises(lowtide.CorruptError):
        lowtide.load("x.pt", into={"x": torch.ones(10)})


def test_a_file_that_another_tool_saved_with_our_metadata_loads():
    lowtide.save({"a": torch.ones(4)}, "x.safetensors")
    with safetensors.safe_open("x.safetensors", "pt") as file:
        metadata = file.metadata()
    for save in (safetensors.torch.save_file, lowtide.save):
        save({"a": torch.zeros(4)}, "y.safetensors", metadata=metadata)
        assert_same(lowtide.load("y.safetensors"), {"a": torch.zeros(4)})


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_file_runs_only_on_request(is_zip):
    torch.save({"trap": Trap()}, "x.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(lowtide.UnsupportedError, match="weights_only=False"):
        lowtide.load("x.pt")
    assert not os.path.exists("sprung")
    lowtide.load("x.pt", weights_only=False)
    assert os.path.exists("sprung")


class Summing:
    def __init__(self, tensor):
        self.tensor = tensor

    def __setstate__(self, state):
        self.total = state["tensor"].sum().item()


def test_code_that_unpickles_sees_real_values():
    shared = torch.ones(3)
    torch.save({"plain": shared, "object": Summing(shared), "other": torch.zeros(2)}, "x.pt")
    with torch.serialization.safe_globals([Summing]):
        target = {"plain": torch.zeros(3), "object": None, "other": torch.ones(2)}
        lowtide.load("x.pt", into=target)
    assert_same([target["object"].total, target["plain"]], [3.0, shared])


def rezip(path, compression):
    with zipfile.ZipFile(path) as old:
        records = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in records.items():
            new.writestr(name, data)


@pytest.mark.parametrize("kind", ["legacy", "stored", "deflated", "no crc", "protocol 4", "module"])
def test_the_other_files_that_torch_load_reads(kind):
    source = small_model(0)
    torch.serialization.set_crc32_options(kind != "no crc")
    try:
        torch.save(
            source if kind == "module" else source.state_dict(),
            "x.pt",
            pickle_protocol=4 if kind == "protocol 4" else 2,
            _use_new_zipfile_serialization=kind != "legacy",
        )
    finally:
        torch.serialization.set_crc32_options(True)
    if kind in ("stored", "deflated"):
        rezip("x.pt", zipfile.ZIP_STORED if kind == "stored" else zipfile.ZIP_DEFLATED)
    # Late releases of torch read the old format only with weights_only=False.
    is_plain = kind not in ("protocol 4", "module", *["legacy"] * (torch.__version__ >= "2.15"))
    target = lowtide.load("x.pt", into=small_model(1), weights_only=is_plain)
    assert_same(target.state_dict(), source.state_dict())


def test_an_unaligned_safetensors_file():
    data = torch.randn(2**20)
    header = '{"x":{"dtype":"F32","shape":[1048576],"data_offsets":[0,4194304]}} '
    Path("x.safetensors").write_bytes(header_of(header, data.numpy().tobytes()))
    assert len(header) % 2 == 1
    assert_same(lowtide.load("x.safetensors", dtype=torch.half), {"x": data.half()})


@pytest.mark.filterwarnings("ignore")
def test_what_is_not_a_checkpoint_is_named():
    if hasattr(torch.jit, "script"):
        torch.jit.script(nn.Linear(1, 1)).save("script.pt")
    else:  # late releases of torch cannot write one
        torch.save({}, "script.pt")
        with zipfile.ZipFile("script.pt", "a") as archive:
            archive.writestr("script/constants.pkl", b").")
    Path("lfs.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("page.pt").write_text("<!DOCTYPE html>")
    with zipfile.ZipFile("zip.pt", "w") as archive:
        archive.writestr("a", "b")
    os.mkfifo("pipe.pt")
    kinds = {"script": "TorchScript", "lfs": "LFS", "page": "web page", "zip": "zip file"}
    for name, message in {**kinds, "pipe": "not a regular file"}.items():
        with pytest.raises(lowtide.FormatError, match=message):
            lowtide.load(f"{name}.pt")
    with pytest.raises(FileNotFoundError, match=r"gone\.pt"):
        lowtide.load("gone.pt")


def test_dtype_is_refused_for_nested_state():
    lowtide.save({"optimizer": {"step": torch.tensor(257.0)}}, "x.pt")
    with pytest.raises(lowtide.UnsupportedError, match="would round"):
        lowtide.load("x.pt", dtype=torch.bfloat16)


@pytest.mark.parametrize("path", FORMATS)
def test_nothing_of_the_file_stays_open_or_mapped(path, tmp_path):
    lowtide.save(small_model(0), path)
    loaded = lowtide.load(path)
    expected = copy.deepcopy(loaded)
    with pytest.raises(lowtide.MismatchError) as kept_alive:
        lowtide.load(path, into=nn.Linear(1, 1))
    held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert f"{tmp_path}/x" not in str(held) + Path("/proc/self/maps").read_text(), kept_alive
    lowtide.save(small_model(1), path)
    assert_same(loaded, expected)
