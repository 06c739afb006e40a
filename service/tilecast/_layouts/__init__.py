"""Layouts as data: the notation, the catalogue of names, and the tag grammar."""
