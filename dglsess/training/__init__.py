"""Training: stages, the trainer, sampling, early stopping, checkpoints and distributed processes."""
