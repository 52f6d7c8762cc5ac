"""For diffusers."""

from lowtide.integrations import _require

_require("diffusers")

from lowtide.integrations._pretrained import save_pretrained

__all__ = ["save_pretrained"]
