"""Convert tensors between memory layouts and dtypes. Only the names in `__all__` are public."""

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

__all__ = [
    "Client",
    "Descriptor",
    "Plan",
    "Quantized",
    "TilecastError",
    "TilecastWarning",
    "__version__",
    "dequantize",
    "plan",
    "quantize",
    "supports",
    "transform",
]

if TYPE_CHECKING:
    from tilecast._client import Client
else:

    def __getattr__(name):
        # The client brings in http.client and ssl, which most users of the library never need.
        if name != "Client":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tilecast._client import Client

        return Client
