"""For diffusers."""

from lowtide.integrations._extras import require

require("diffusers")

from lowtide.integrations._pretrained import save_pretrained

__all__ = ["save_pretrained"]
