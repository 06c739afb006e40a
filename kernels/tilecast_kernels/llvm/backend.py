def unavailable_reason() -> str | None:
    return "it is not built yet"
