"""The two types in which host memory is passed around."""

from typing import Any

import numpy as np

# Anything with the buffer protocol whose items are bytes: bytes, or a flat uint8 array.
Bytes = Any
Array = np.ndarray[Any, Any]
