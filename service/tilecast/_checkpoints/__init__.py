"""Pack and unpack whole checkpoints: choose and plan every tensor first, then write."""
