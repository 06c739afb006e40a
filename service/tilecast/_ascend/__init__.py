"""Ascend operator dumps: what they hold, and how their tensors go back to plain ones."""
