"""Pictures of a transfer, drawn from the planner's own placements.

`model.py` says what a picture holds, and `picture.py` makes one. `svg.py`, `terminal.py` and
`document.py` only present it.
"""
