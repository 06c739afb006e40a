"""What all requests share: the limits, the budget and the threads."""

import collections
import weakref

from tilecast import _dispatch
from tilecast._engine.conversion import Conversion
from tilecast._errors import TilecastError
from tilecast._executor.admission import Budget
from tilecast._executor.workers import Workers

_HEADROOM_SHARE = 16
_MAX_HEADROOM = 1 << 26


class Executor:
    def __init__(
        self, *, backend: str, max_tensor_bytes: int, memory_budget: int, patience: float
    ) -> None:
        self._backend = backend
        self.max_tensor_bytes = max_tensor_bytes
        headroom = min(memory_budget // _HEADROOM_SHARE, _MAX_HEADROOM)
        self.budget = Budget(memory_budget, patience, headroom)
        self.workers = Workers()
        # For each backend asked for, the conversions that may run on the event loop.
        self.quick: dict[str, weakref.WeakSet[Conversion]] = collections.defaultdict(
            weakref.WeakSet
        )

    def choose_backend(self, asked: str | None) -> str:
        """`auto` leaves the choice to the server, and so to its own setting."""
        backend = self._backend if asked is None or asked == "auto" else asked
        _dispatch.require(backend)
        return backend

    def check_limit(self, nbytes: int, what: str) -> None:
        if nbytes > self.max_tensor_bytes:
            raise TilecastError(
                "too_large",
                f"{what} takes at least {nbytes} bytes, and the limit is {self.max_tensor_bytes}.",
                component="admission",
                hint="Send the tensor in parts along its first axis, or raise max_tensor_bytes.",
                limit=self.max_tensor_bytes,
            )
