"""`Checkpoints`: a folder of numbered steps, to save to and to resume from."""
