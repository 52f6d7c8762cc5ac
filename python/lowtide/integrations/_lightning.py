"""Mixins for `lightning` and `pytorch_lightning`, each of which needs its own subclasses."""

import inspect
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from lowtide._io.arguments import StrPath, as_path
from lowtide._io.loading.api import load
from lowtide._io.saving.api import save
from lowtide._phase import phase
from lowtide._stopping import stop
from lowtide.integrations._lightning_resume import ExactResumeMixin
from lowtide.integrations._polling import Poller

_UPLOAD_BYTES = 2**20


def _path_or_url(path: StrPath) -> str:
    """`as_path` refuses a URL, also one that a `Path` has mangled."""
    return text if "://" in (text := os.fspath(path)) else str(as_path(text).absolute())


class StreamingIOMixin:
    """A mixin for Lightning's `TorchCheckpointIO`."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: StrPath, storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise TypeError("lowtide's CheckpointIO takes no storage_options, like Lightning's own")
        fs, location = fsspec.core.url_to_fs(_path_or_url(path))
        fs.makedirs(os.path.dirname(location), exist_ok=True)
        if isinstance(fs, LocalFileSystem):
            save(checkpoint, location, format="torch")
            return
        with phase("save"), tempfile.TemporaryDirectory() as folder:
            save(checkpoint, local := Path(folder, "upload.ckpt"))
            with local.open("rb") as source, fs.transaction, fs.open(location, "wb") as remote:
                shutil.copyfileobj(source, remote, _UPLOAD_BYTES)

    def load_checkpoint(
        self, path: StrPath, map_location: Any = None, weights_only: bool | None = None
    ) -> Any:
        base: Any = super()
        if map_location is not None or fsspec.utils.get_protocol(os.fspath(path)) != "file":
            options = {"map_location": map_location, "weights_only": weights_only}
            return base.load_checkpoint(path, **{n: v for n, v in options.items() if v is not None})
        if weights_only is None:
            # Lightning 2.6 lets torch.load decide. Before it had the option, it loaded any object.
            has_option = "weights_only" in inspect.signature(base.load_checkpoint).parameters
            override = os.environ.get("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "")
            weights_only = has_option and override.lower() not in ("1", "y", "yes", "true")
        return load(fsspec.core.url_to_fs(_path_or_url(path))[1], weights_only=weights_only)


class SaveAndStopMixin(ExactResumeMixin):
    """A mixin for Lightning's `Callback`."""

    _default_io: ClassVar[type]
    _streaming_io: ClassVar[type]

    def __init__(self, path: StrPath) -> None:
        self._path = _path_or_url(path)
        self._poller = Poller()
        self._last_step = 0
        self._is_due = False

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        # Run last, so that the checkpoint includes other callbacks' updates, such as an average.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: callback is self)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        super().on_train_start(trainer, pl_module)
        self._last_step = trainer.global_step

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if trainer.global_step == self._last_step:
            return  # a checkpoint would lose the accumulated gradients
        self._last_step = trainer.global_step
        ends_epoch = trainer.is_last_batch or batch_idx + 1 >= trainer.num_training_batches
        position = (
            batch_idx if trainer.check_val_every_n_epoch else trainer.fit_loop.total_batch_idx
        )
        validates = trainer.val_check_batch and (position + 1) % trainer.val_check_batch == 0
        is_over = trainer.global_step >= trainer.max_steps >= 0
        if not is_over and self._poller.should_stop(is_bad_moment=bool(ends_epoch or validates)):
            if ends_epoch:
                self._is_due = True
            else:
                pl_module.on_train_batch_end(
                    outputs, batch, batch_idx
                )  # Lightning would call it next
                self._save_and_stop(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._is_due and trainer.current_epoch + 1 != trainer.max_epochs:
            pl_module.on_train_epoch_end()
            self._save_and_stop(trainer)
        self._is_due = False

    def _save_and_stop(self, trainer: Any) -> None:
        if type(trainer.strategy.checkpoint_io) is self._default_io:
            trainer.strategy.checkpoint_io = self._streaming_io()  # no memory is left for a copy
        self._register_as_last(trainer)
        with phase("save"):
            trainer.save_checkpoint(self._path, weights_only=False)
        stop()

    def _register_as_last(self, trainer: Any) -> None:
        """Tells ModelCheckpoint that it owns this last.ckpt, or it would write last-v1.ckpt."""
        for callback in trainer.checkpoint_callbacks:
            if getattr(callback, "save_last", None):
                last = callback.format_checkpoint_name({}, callback.CHECKPOINT_NAME_LAST)
                if _resolve_folder(last) == _resolve_folder(self._path):
                    callback.last_model_path = last


def _resolve_folder(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)
