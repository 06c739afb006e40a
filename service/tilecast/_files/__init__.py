"""Tensor files on disk: opening one of any kind, and converting it to another."""
