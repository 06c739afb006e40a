"""Compare two folders, checkpoints or files of several tensors, pair by pair."""
