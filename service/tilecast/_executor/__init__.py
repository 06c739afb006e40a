"""Run batches of conversions under one budget of memory. Nothing here knows HTTP.

A route turns its request into a `batch.Batch`: `items` of `work`, each between spans of the body,
of the reply or of shared memory (`regions`). A `call.Call` then takes the batch through
`admission`, `buffers` and `workers`, which all requests share in an `executor.Executor`.
"""
