"""Lightning's plugin, and where its callback stops."""

import argparse
import importlib
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import fsspec
import lowtide
import pytest
import torch
from support.frameworks import run_sample
from support.harness import lowtide as program
from support.tensors import assert_same, flip_bit, small_model
from torchdata.stateful_dataloader import StatefulDataLoader

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Lightning's advice


@pytest.fixture(params=["lightning", "pytorch_lightning"])
def package(request):
    stock = {"lightning": "lightning.pytorch"}.get(request.param, request.param)
    ours = f"lowtide.integrations.{request.param}"
    return SimpleNamespace(stock=importlib.import_module(stock), ours=importlib.import_module(ours))


def fit(stock, *, batches=4, on_batch=lambda _: None, ckpt_path=None, **settings):
    class Regression(stock.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(3, 1)
            self.validated_at = []

        def training_step(self, batch, index):
            on_batch(self.trainer.fit_loop.total_batch_idx)
            return self.net(batch).square().mean()

        def validation_step(self, batch, index):
            self.validated_at.append(self.global_step)

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters())
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    torch.manual_seed(0)
    settings = {"max_epochs": 3, "num_sanity_val_steps": 0, **QUIET, **settings}
    trainer = stock.Trainer(accelerator="cpu", **settings)
    model, data = Regression(), torch.randn(batches, 3)
    validation = torch.utils.data.DataLoader(data[:1])
    trainer.fit(model, StatefulDataLoader(data), validation, ckpt_path=ckpt_path)
    return trainer


def weights_of(trainer):
    return lowtide.sha256(trainer.lightning_module)


@pytest.mark.parametrize("folder", ["new/folder", "memory://{}/bucket"])
def test_stock_lightning_resumes_from_the_plugin_s_files(package, folder, tmp_path):
    folder = folder.format(tmp_path)
    model_checkpoint = package.stock.callbacks.ModelCheckpoint(folder, "{epoch}")
    fit(
        package.stock,
        max_epochs=2,
        plugins=[package.ours.CheckpointIO()],
        callbacks=[model_checkpoint],
    )
    system, place = fsspec.url_to_fs(folder)
    assert [Path(name).name for name in system.ls(place, detail=False)] == ["epoch=1.ckpt"]
    Path("copy.ckpt").write_bytes(system.cat(f"{place}/epoch=1.ckpt"))
    assert "is good" in program("verify", "copy.ckpt").stdout

    unbroken = weights_of(fit(package.stock))
    for plugins in ([], [package.ours.CheckpointIO()]):
        resumed = fit(
            package.stock,
            ckpt_path=f"{folder}/epoch=1.ckpt",
            plugins=plugins,
            enable_checkpointing=False,
        )
        assert (weights_of(resumed), resumed.lightning_module.validated_at) == (unbroken, [12])


def test_the_plugin_spares_the_old_file_and_notices_damage(package):
    plugin = package.ours.CheckpointIO()
    plugin.save_checkpoint({"w": torch.ones(9999)}, "last")
    with pytest.raises(lowtide.UnsupportedError, match="'hook'"):
        plugin.save_checkpoint({"hook": lambda: None}, "last")
    with pytest.raises(TypeError, match="storage_options"):
        plugin.save_checkpoint({}, "last", storage_options={})
    assert_same(plugin.load_checkpoint("last"), {"w": torch.ones(9999)})
    assert plugin.load_checkpoint("last", map_location="meta")["w"].is_meta

    flip_bit("last", os.path.getsize("last") // 2)
    with pytest.raises(lowtide.CorruptError):
        plugin.load_checkpoint("last")
    with pytest.raises(FileNotFoundError):
        plugin.load_checkpoint("missing")


def test_the_plugin_loads_the_objects_that_the_stock_plugin_does(package):
    plugin, objects = package.ours.CheckpointIO(), {"settings": argparse.Namespace(function=fit)}
    plugin.save_checkpoint(objects, "objects")
    assert plugin.load_checkpoint("objects", weights_only=False) == objects
    try:
        package.stock.plugins.TorchCheckpointIO().load_checkpoint("objects")
    except pickle.UnpicklingError:  # from Lightning 2.6 on
        with pytest.raises(lowtide.UnsupportedError, match="weights_only"):
            plugin.load_checkpoint("objects")
    else:
        assert plugin.load_checkpoint("objects") == objects


def test_fabric_takes_the_plugin():
    from lightning import Fabric
    from lowtide.integrations.lightning import CheckpointIO

    saved, resumed = small_model(0), small_model(1)
    Fabric(accelerator="cpu", plugins=[CheckpointIO()]).save("x.ckpt", {"model": saved, "step": 3})
    assert Fabric(accelerator="cpu").load("x.ckpt", {"model": resumed}) == {"step": 3}
    assert_same(resumed.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("settings", "alarm_at_batch", "stops_at_step"),
    [
        ({}, 1, 2),
        ({}, 3, 5),  # not at the end of an epoch, which would lose its validation
        ({"val_check_interval": 2}, 1, 3),
        ({"batches": 6, "accumulate_grad_batches": 2}, 2, 2),
        ({"batches": 1, "max_epochs": 5}, 1, 2),
    ],
)
def test_lightning_stops_where_it_can_resume(
    package, alarm, settings, alarm_at_batch, stops_at_step
):
    def on_batch(index):
        alarm.is_on = index >= alarm_at_batch

    callback = package.ours.SaveAndStop("run/last.ckpt")
    with pytest.raises(SystemExit, match="75"):
        fit(package.stock, on_batch=on_batch, callbacks=[callback], **settings)
    assert lowtide.load("run/last.ckpt")["global_step"] == stops_at_step

    alarm.is_on = False
    # Alone, Lightning 2.4 steps the scheduler twice in a resumed epoch.
    kept = [type(callback)("run/last.ckpt")] if package.stock.__version__ < "2.5" else []
    resumed = fit(package.stock, ckpt_path="run/last.ckpt", callbacks=kept, **settings)
    unbroken = fit(package.stock, **settings)
    assert (resumed.global_step, weights_of(resumed)) == (
        unbroken.global_step,
        weights_of(unbroken),
    )
    later = [step for step in unbroken.lightning_module.validated_at if step > stops_at_step]
    assert resumed.lightning_module.validated_at == later


def test_lightning_s_checkpoint_has_the_step_s_work_of_later_callbacks(package, alarm):
    class Counter(package.stock.Callback):
        steps = 0

        def on_train_batch_end(self, *_):
            self.steps += 1

        def state_dict(self):
            return {"steps": self.steps}

    alarm.is_on = True
    with pytest.raises(SystemExit):
        fit(package.stock, callbacks=[package.ours.SaveAndStop("last.ckpt"), Counter()])
    assert {"steps": 1} in lowtide.load("last.ckpt")["callbacks"].values()


@pytest.mark.parametrize(("save_last", "alarm_at_batch"), [("link", 5), (True, 1)])
def test_the_stop_may_share_last_ckpt_with_a_model_checkpoint(
    package, alarm, save_last, alarm_at_batch
):
    def callbacks():
        model_checkpoint = package.stock.callbacks.ModelCheckpoint(
            "run", "{step}", save_last=save_last, save_top_k=-1
        )
        return [model_checkpoint, package.ours.SaveAndStop("run/last.ckpt")]

    def ring(batch):
        alarm.is_on = batch >= alarm_at_batch

    with pytest.raises(SystemExit):
        fit(package.stock, on_batch=ring, callbacks=callbacks())
    alarm.is_on = False
    fit(package.stock, callbacks=callbacks(), ckpt_path="run/last.ckpt")
    steps = {path.stem: torch.load(path)["global_step"] for path in Path("run").iterdir()}
    assert steps == {"step=4": 4, "step=8": 8, "step=12": 12, "last": 12}


def test_the_lightning_sample_saves_when_asked_and_then_resumes(alarm):
    alarm.is_on = True
    with pytest.raises(SystemExit, match="75"):
        run_sample("Lightning")
    alarm.is_on = False
    trainer = run_sample("Lightning")["trainer"]
    assert (Path(trainer.ckpt_path).name, trainer.global_step) == ("last.ckpt", 6)
