"""Keep torch's tracers from recording a call whose work they cannot see."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_WHY_A_BREAK = "tilecast cannot be part of a graph. Call it before or after the traced function."


def uncompiled(function: Callable[P, R]) -> Callable[P, R]:
    """Under `torch.compile` the function is a graph break, and runs on the real tensors."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if "torch._dynamo" in sys.modules and _is_compiling(torch := sys.modules["torch"]):
            if torch.__version__ >= "2.8":  # Where no break is allowed, this is the error's text.
                torch._dynamo.graph_break(msg=_WHY_A_BREAK)
            result: R = torch.compiler.disable(_apply)(function, args, kwargs)
            return result
        return function(*args, **kwargs)

    return call


def _apply(function: Callable[..., R], args: Any, kwargs: Any) -> R:
    """Arguments that were unpacked in torch's sight would make it compile anew for each value."""
    return function(*args, **kwargs)


def _is_compiling(torch: Any) -> bool:
    compiler: Any = getattr(torch, "compiler", None)  # It can say so from torch 2.3.
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()


def why_untraceable(tensor: Any) -> str | None:
    """What keeps a torch tensor's data from being read, or its result from being recorded."""
    if sys.modules["torch"].jit.is_tracing():
        return "torch.jit.trace would record the result as a constant"
    if not _has_data(tensor):
        return "it has no data of its own, as under torch.export, torch.vmap and torch.func"
    proxies: Any = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if hasattr(proxies, "get_proxy_mode") and proxies.get_proxy_mode():
        return "make_fx would record an empty tensor as the result"
    return None


def _has_data(tensor: Any) -> bool:
    try:
        if tensor.untyped_storage().device.type == "meta":
            return False
        return bool(tensor.data_ptr()) or not tensor.numel()
    except RuntimeError:
        return False
