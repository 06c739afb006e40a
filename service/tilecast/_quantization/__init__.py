"""Quantise with scales that are found from the values, and undo it."""
