"""BSN: its stages, the model that joins them, and their training."""
