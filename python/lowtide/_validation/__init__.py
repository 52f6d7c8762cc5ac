"""EMAs, and validation on the live model without a second copy of it."""
