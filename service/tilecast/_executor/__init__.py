"""Run batches of conversions under one budget of memory. Nothing here knows HTTP."""
