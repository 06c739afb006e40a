"""Tensors as bytes: the readers and writers that the service, the client and the command share."""
