"""The service, called as the library is."""

from tilecast._client.client import Client

__all__ = ["Client"]
