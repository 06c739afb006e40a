"""Quantised checkpoints: read any convention by its real values, and write one."""
