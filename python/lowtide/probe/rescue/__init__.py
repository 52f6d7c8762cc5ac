"""`--rescue`: saves the training state and stops the job before memory runs out."""
