"""Ultralytics under `lowtide run`, and with lowtide's callback."""

import json
import statistics
import sys
from pathlib import Path
from types import SimpleNamespace

import lowtide
import pytest
import torch
from support.augmented import Augmented
from support.frameworks import contents_of, run_sample
from support.harness import ROOT, MiB, problems


def test_ultralytics_segmentation(watch):
    script = ROOT / "examples" / "ultralytics_segmentation.py"
    options = ["--epochs=8", "--images=24", "--size=64", "--close-mosaic=3"]
    run = watch(sys.executable, script, "yolo", *options)
    own_counts = json.loads(Path("yolo/truth.json").read_text())
    # At the end Ultralytics saves last.pt and best.pt once more, without their optimizer.
    saves = own_counts["on_model_save"] + 2
    assert run.counts()[:3] == (own_counts["on_train_epoch_end"], own_counts["on_val_end"], saves)
    assert run.report["steps"] == own_counts["on_train_batch_end"]
    # In some versions, its BytesIO and the cycle in torch.save are large enough to count.
    causes = {finding["cause"] for finding in problems(run.report)}
    assert causes <= {"save-spike", "uncollected-cycles"}
    for row, total in zip(run.report["epochs"], own_counts["totals"], strict=True):
        assert row["estimated"] or row["total_bytes"] == pytest.approx(total, rel=0.05)
        assert row["trainer_bytes"] > 200 * MiB
        # `close_mosaic` forks new workers, and an estimate misses the pages that they copy.
        assert row["estimated"] or row["workers_bytes"] > 10 * MiB
        assert row["rss_bytes"] > row["pss_bytes"]
    workers = [row["workers_bytes"] for row in run.report["epochs"]]
    assert statistics.median(workers) > 10 * MiB
    assert {"python", "torch", "ultralytics"} <= run.report["versions"].keys()
    assert "8 epochs, 9 validations" in run.stderr


@pytest.mark.usefixtures("offline_ultralytics")
def test_a_finished_run_is_not_trained_again():
    from ultralytics import YOLO
    from ultralytics.utils.torch_utils import strip_optimizer

    last = Path("run/weights/last.pt")
    last.parent.mkdir(parents=True)
    torch.save({"model": YOLO("yolo11n-seg.yaml").model}, last)
    strip_optimizer(last)  # as the end of training does
    Path("run/results.csv").write_text("epoch\n1\n")
    before = contents_of("run")
    model = run_sample("Ultralytics")["model"]
    with pytest.raises(lowtide.UsageError, match="has finished"):
        model.train(data="data.yaml", resume=True)
    assert contents_of("run") == before


def ultralytics_epoch(start_epoch):
    from lowtide.integrations.ultralytics import add_callback
    from ultralytics import YOLO
    from ultralytics.data import build_dataloader
    from ultralytics.utils.torch_utils import init_seeds

    add_callback(model := YOLO("yolo11n.yaml"))
    init_seeds(0)
    loader = build_dataloader(Augmented(), 24, workers=0)
    args = SimpleNamespace(seed=0, deterministic=False)
    for callback in model.callbacks["on_train_start"]:
        callback(SimpleNamespace(start_epoch=start_epoch, args=args, train_loader=loader))
    [batch] = loader
    return tuple(batch.int().flatten().tolist()), round(batch.frac()[0].item(), 4)


@pytest.mark.usefixtures("offline_ultralytics")
def test_ultralytics_does_not_repeat_its_first_epoch_after_each_restart():
    orders, noises = zip(*map(ultralytics_epoch, range(3)), strict=True)
    assert len(set(orders)) == len(set(noises)) == 3
