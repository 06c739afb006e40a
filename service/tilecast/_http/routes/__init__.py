"""One module for each group of routes, each with a `router` that `app.py` includes."""
