"""The Open Inference Protocol: its `documents`, tensors as JSON `values`, and its `planning`."""
