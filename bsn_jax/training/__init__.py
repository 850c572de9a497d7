"""The training loop and checkpoints that every network shares."""
