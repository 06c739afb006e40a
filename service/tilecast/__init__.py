"""Convert tensors between memory layouts and dtypes. Only the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING

from tilecast._api import plan, supports, transform
from tilecast._errors import TilecastError
from tilecast._plan import Plan
from tilecast._planner.transfer import Descriptor
from tilecast._quantization.dequantize import dequantize
from tilecast._quantization.quantize import quantize
from tilecast._quantization.quantized import Quantized
from tilecast._version import __version__
from tilecast._warnings import TilecastWarning
from tilecast_kernels.lazy import no_fork

__all__ = [
    "Client",
    "Comparison",
    "Descriptor",
    "Plan",
    "Quantized",
    "TilecastError",
    "TilecastWarning",
    "__version__",
    "compare",
    "dequantize",
    "plan",
    "quantize",
    "supports",
    "transform",
]

if TYPE_CHECKING:
    from tilecast._client import Client
    from tilecast._compare.api import compare
    from tilecast._compare.result import Comparison
else:
    # Each brings in much that most users of the library never need.
    _LATE = {"Client": "_client", "Comparison": "_compare.result", "compare": "_compare.api"}

    def __getattr__(name):
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with no_fork:
            return getattr(importlib.import_module(f"{__name__}.{_LATE[name]}"), name)
