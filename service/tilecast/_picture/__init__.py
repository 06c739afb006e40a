"""Pictures of a transfer, drawn from the planner's own placements.

`picture.py` decides what is shown; `svg.py` and `terminal.py` only paint it.
"""
