import importlib.util

if not all(importlib.util.find_spec(name) for name in ("fastapi", "httpx2", "safetensors")):
    collect_ignore_glob = ["test_*.py"]
