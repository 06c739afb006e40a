"""The HTTP service.

`gate` wraps each request in an `Exchange`. A module in `routes` reads the query (`query`), takes
the body (`body`) under a reservation (`admission`, `buffers`), converts (`jobs`) and answers
(`replies`). `connection` and `server` fit all that to uvicorn; the app also runs without them.
"""
