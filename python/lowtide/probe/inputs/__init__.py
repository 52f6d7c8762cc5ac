"""`--watch-inputs`: reports what each line passes to a module, in training and in validation."""
