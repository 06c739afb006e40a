"""Apply a resolved transfer to arrays. `tilecast.Plan` is its public face."""
