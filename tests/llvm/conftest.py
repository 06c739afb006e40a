import importlib.util

if not importlib.util.find_spec("llvmlite"):
    collect_ignore_glob = ["test_*.py"]
