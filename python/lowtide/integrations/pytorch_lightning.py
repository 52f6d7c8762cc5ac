"""For `pytorch_lightning` and `lightning_fabric`."""

from lowtide.integrations import _require

_require("pytorch_lightning")

from pytorch_lightning import Callback
from pytorch_lightning.plugins import TorchCheckpointIO

from lowtide.integrations import _lightning

__all__ = ["CheckpointIO", "SaveAndStop"]


class CheckpointIO(_lightning.StreamingIOMixin, TorchCheckpointIO):
    """A plugin that saves atomically through a few MiB of buffers, and checks what it loads."""


class SaveAndStop(_lightning.SaveAndStopMixin, Callback):
    """Saves the trainer to `path` and stops the job, once `lowtide.should_stop()` is true."""

    _default_io = TorchCheckpointIO
    _streaming_io = CheckpointIO
