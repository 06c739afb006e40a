"""Convert tensors between memory layouts and dtypes. Only the names in `__all__` are public."""

from tilecast._api import plan, supports, transform
from tilecast._errors import TilecastError
from tilecast._plan import Plan
from tilecast._version import __version__

__all__ = ["Plan", "TilecastError", "__version__", "plan", "supports", "transform"]
