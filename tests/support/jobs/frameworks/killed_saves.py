"""Unchanged `Trainer` and accelerate jobs, each forked from this one warm process.

`killed_saves.py CASE [ARGUMENT...]` prints the case's result as JSON. Kills need the fault library.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import sys
import traceback
from pathlib import Path

import torch
import transformers
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from support import faults
from support.frameworks import contents_of, language_model
from support.harness import lowtide
from transformers import Trainer, TrainerCallback, TrainingArguments

STEPS = 4
DATA = [{"input_ids": row, "labels": row} for row in torch.arange(64).remainder(29).view(8, 8)]
BEST = {"eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True}
CHANGES = ("open", "os.remove", "os.rename", "os.mkdir", "os.rmdir")


class Killer(TrainerCallback):
    """Counts what the save after `step` does, and kills the process at one of its Python file
    operations or system calls."""

    def __init__(self, step, layer=None, number=None):
        self.step, self.layer, self.number = step, layer, number
        self.counts = {"python": 0}
        self.armed = None

    def on_step_end(self, args, state, control, **others):
        self.before_save(state.global_step)

    def on_save(self, *_, **others):
        self.after_save()

    def before_save(self, step):
        if step == self.step:
            sys.addaudithook(self.on_event)
            self.armed = contextlib.ExitStack()
            fault = (faults.SIGKILL, self.number) if self.layer == "system" else ()
            self.calls = self.armed.enter_context(faults.injected(*fault))

    def after_save(self):
        if self.armed:
            self.armed.close()
            self.armed, self.counts["system"] = None, len(self.calls)

    def on_event(self, event, _):
        if self.armed and event in CHANGES:
            if (self.layer, self.number) == ("python", self.counts["python"]):
                os.kill(os.getpid(), signal.SIGKILL)
            self.counts["python"] += 1


def in_a_fork(function, *arguments, **options):
    """What the function returns, or None if it was killed."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.dup2(2, 1)
        try:
            os.write(writer, json.dumps(function(*arguments, **options)).encode())
        except BaseException as error:
            traceback.print_exc()
            os.write(writer, json.dumps(f"failed: {error!r}").encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    os.waitpid(child, 0)
    return json.loads(text or "null")


def digest(model):
    return [weight.double().sum().item() for weight in model.parameters()]


def train(killer=None, resume=False, kind=Trainer, model=None, callbacks=(), **settings):
    torch.manual_seed(0)
    settings = {"save_steps": 1, "save_total_limit": 1, "max_steps": STEPS, **settings}
    arguments = TrainingArguments(
        "out",
        per_device_train_batch_size=1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        learning_rate=0.01,
        **settings,
    )
    model = model() if model else language_model(width=8, layers=1, attention_dropout=0.1)
    callbacks = [*callbacks, *filter(None, [killer])]
    trainer = kind(model, arguments, train_dataset=DATA, eval_dataset=DATA[:1], callbacks=callbacks)
    trainer.train(resume_from_checkpoint=resume)
    return killer.counts if killer else digest(model)


def accelerate_loop(killer=None, resume=False):
    torch.manual_seed(0)
    project = ProjectConfiguration("out", automatic_checkpoint_naming=True, total_limit=1)
    accelerator, model = Accelerator(cpu=True, project_config=project), torch.nn.Linear(4, 4)
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    if resume:
        accelerator.load_state()
        project.iteration = 1 + max(int(name[11:]) for name in os.listdir("out/checkpoints"))
    for step in range(project.iteration + 1, STEPS + 1):
        optimizer.zero_grad()
        accelerator.backward(model(torch.randn(2, 4)).square().sum())
        optimizer.step()
        if killer:
            killer.before_save(step)
        assert accelerator.save_state() == Path(f"out/checkpoints/checkpoint_{step - 1}")
        if killer:
            killer.after_save()
    return killer.counts if killer else digest(model)


def afresh(function, *arguments, **options):
    shutil.rmtree("out", ignore_errors=True)
    return in_a_fork(function, *arguments, **options)


def leftovers():
    return [str(path) for path in Path("out").rglob("*lowtide*")]


def kills(count):
    """For each seeded kill: whether `verify` passed, the resume was exact, and nothing was left."""
    ways = [(train, {}), (train, {"save_total_limit": 2, **BEST}), (accelerate_loop, {})]
    plans = []
    for function, options in ways:
        unbroken = afresh(function, **options)
        plans.append((function, options, unbroken, afresh(function, Killer(3), **options)))
    chance, results = random.Random(0), []
    for number in range(int(count)):
        function, options, unbroken, counts = plans[(0, 1, 0, 2)[number % 4]]
        # The number of system calls varies a little, so a late kill may not come.
        for _ in range(5):
            layer = chance.choice(["python", "system"])
            killer = Killer(3, layer, chance.randrange(counts[layer]))
            if afresh(function, killer, **options) is None:
                break
        else:
            raise AssertionError("the job was not killed")
        is_whole = lowtide("verify", "out").returncode == 0
        is_exact = in_a_fork(function, resume=True, **options) == unbroken
        results.append([is_whole, is_exact, not leftovers()])
    return results


class WritesNotes(TrainerCallback):
    def on_save(self, args, state, control, **others):
        Path(args.output_dir, f"checkpoint-{state.global_step}", "notes.txt").write_text("after")


class WritesMore(Trainer):
    def _save_checkpoint(self, model, trial):
        folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        folder.mkdir(exist_ok=True)
        (folder / "before.txt").write_text("before")
        super()._save_checkpoint(model, trial)
        (folder / "after.txt").write_text("after")

    def _save(self, output_dir=None, state_dict=None):
        super()._save(output_dir, state_dict)
        beside = Path(output_dir).with_name("projectors")
        beside.mkdir(exist_ok=True)
        (beside / Path(output_dir).name).write_text("beside")


class IgnoresItsArgument(Trainer):
    def _save(self, output_dir=None, state_dict=None):
        super()._save(output_dir, state_dict)
        Path(f"out/checkpoint-{self.state.global_step}/own.txt").write_text("own")


class Shards(Trainer):
    def _save(self, output_dir=None, state_dict=None):
        self.model.save_pretrained(output_dir, max_shard_size="1KB")
        torch.save(self.args, os.path.join(output_dir, "training_args.bin"))


def with_adapter():
    import peft

    config = peft.LoraConfig(r=2, target_modules=["q_proj"])
    return peft.get_peft_model(language_model(width=8, layers=1), config)


def over_an_earlier_run():
    train(save_total_limit=None, max_steps=2)
    Path("out/checkpoint-2/mine.txt").write_text("kept")
    return train(save_total_limit=None, max_steps=2, weight_decay=0.5)


def pushing():
    """The Hub is a mock, which lists what each upload would find."""
    from unittest import mock

    uploads = []

    def upload(*_, folder_path, **options):
        uploads.append(sorted(set(os.listdir(folder_path)) - {"_lowtide"}))
        return mock.Mock()

    class Pushes(Trainer):
        def init_hf_repo(self, *_, **__):
            self.hub_model_id, self.push_in_progress = "nobody/nothing", None

    with (
        mock.patch("huggingface_hub.HfApi.upload_folder", upload),
        mock.patch("transformers.trainer.upload_folder", upload, create=True),
    ):
        train(kind=Pushes, push_to_hub=True, hub_strategy="checkpoint", max_steps=2)
    return uploads


def shapes():
    """For each kind of job: its result, its files and its best checkpoints. Each folder is kept."""
    jobs = {
        "best": lambda: train(**BEST, save_total_limit=2),
        "callback": lambda: train(callbacks=[WritesNotes()]),
        "subclass": lambda: train(kind=WritesMore),
        "real_path": lambda: train(kind=IgnoresItsArgument),
        "only_model": lambda: train(save_only_model=True),
        "shards": lambda: train(kind=Shards),
        "adapter": lambda: train(model=with_adapter),
        "overwrite": over_an_earlier_run,
        "push": pushing,
        "accelerate": accelerate_loop,
    }
    results = {}
    for name, job in jobs.items():
        result = afresh(job)
        files = contents_of("out")
        states = {key: json.loads(files[key]) for key in files if key.endswith("_state.json")}
        best = {key: state["best_model_checkpoint"] for key, state in states.items()}
        results[name] = {"result": result, "files": sorted(files), "best": best}
        assert not leftovers()
        os.rename("out", name)
    return results


def on_ranks():
    """Under torchrun. Each rank's view of the folder in `on_save`, and of accelerate's folders."""
    seen = []

    class Looks(TrainerCallback):
        def on_save(self, args, state, control, **others):
            seen.append(sorted(os.listdir(f"out/checkpoint-{state.global_step}")))

    train(callbacks=[Looks()], save_total_limit=2, max_steps=3, ddp_backend="gloo", **BEST)
    accelerator = Accelerator(cpu=True)
    accelerator.prepare(torch.nn.Linear(2, 2))
    accelerator.save_state("all")
    seen.append(sorted(os.listdir("all")))
    if accelerator.is_main_process:
        accelerator.save_state("main")
    accelerator.wait_for_everyone()
    Path(f"seen-{accelerator.process_index}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    if "RANK" not in os.environ:  # make the lazy imports once, and not in each fork
        with contextlib.redirect_stdout(sys.stderr):
            train(max_steps=1, save_strategy="no")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
