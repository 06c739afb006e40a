import importlib.util

if not importlib.util.find_spec("typer"):
    collect_ignore = ["test_explain.py"]
