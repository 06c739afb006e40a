"""Let a type checker see that a result is of its input's library, with one real signature."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from numpy.typing import NDArray


class _Tensor(Protocol):
    """A torch tensor or a CuPy array."""

    def __dlpack_device__(self) -> Any: ...


_P = ParamSpec("_P")
_T = TypeVar("_T", bound=_Tensor)


class KeepsArrayType(Protocol[_P]):
    @overload
    def __call__(
        self, array: NDArray[Any], *args: _P.args, **kwargs: _P.kwargs
    ) -> NDArray[Any]: ...

    @overload
    def __call__(self, array: _T, *args: _P.args, **kwargs: _P.kwargs) -> _T: ...

    @overload
    def __call__(self, array: object, *args: _P.args, **kwargs: _P.kwargs) -> Any: ...


def keeps_array_type(function: Callable[Concatenate[Any, _P], Any]) -> KeepsArrayType[_P]:
    return cast("KeepsArrayType[_P]", function)


def method_keeps_array_type(method: Callable[Concatenate[Any, Any, _P], Any]) -> KeepsArrayType[_P]:
    return cast("KeepsArrayType[_P]", method)
