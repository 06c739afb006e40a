"""The warnings about a file's tensors. Each kind comes once, and names its worst tensor."""

from collections.abc import Collection, Iterable, Sequence

from tilecast._engine.conversion import Conversion
from tilecast._errors import quote
from tilecast._files import losses
from tilecast._files.reading import Reader
from tilecast._files.stream import Piece
from tilecast._warnings import TilecastWarning

_ZEROED_FROM = 0.25
_MISFITS_FROM = 0.001  # They are the largest values, so a few do much harm.
# A well-chosen scale clips a few values on purpose, and in four bits zeroes many.
_SCALED_ZEROED_FROM, _SCALED_MISFITS_FROM = 0.75, 0.02
_CHECK_THE_SCALE = "Check dst_scale: values are divided by it, so it is the size of one step."
# The end of a quantised tensor's name, and what its scales have in that place.
_SCALE_ENDINGS = {
    "": ("_scale", "_scale_inv", "_scales", ".absmax", ".scales"),
    "_packed": ("_scale",),
    "_quantized": ("_scale",),
    "_blocks": ("_scales",),
    "qweight": ("scales",),
    "qzeros": ("scales",),
}
# These stand beside ordinary weights too, so they count only beside narrow ones.
_LOOSE_ENDINGS = ("scale", "scales", "SCB", "scale_weight")
WIDE_FLOATS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
_Found = tuple[float, str, Conversion]  # A share, and the tensor that loses it.


def about_casts(pieces: Iterable[Piece], names: Collection[str]) -> list[TilecastWarning]:
    """What the headers show. `names` are those of all the checkpoint's tensors."""
    names = frozenset(names)
    planners, scaled = {}, []
    for piece in pieces:
        if conversion := piece.conversion:
            given = (*conversion.warnings, *piece.operands.warnings)
            planners.update({warning.detail: warning for warning in given})
            if scale := _ignored_scale(piece.source.name, conversion, names):
                scaled.append((piece.source.name, scale))
    if not scaled:
        return list(planners.values())
    name, scale = scaled[0]
    ignored = TilecastWarning(
        "scales_ignored",
        f"{quote(name)} is quantised, and is cast without its scales in {quote(scale)}, so the "
        f"result holds its codes and not its real values.{likewise(len(scaled) - 1)}",
        "For the real values, run tilecast dequantize on the checkpoint's folder.",
    )
    return [*planners.values(), ignored]


def _ignored_scale(name: str, conversion: Conversion, names: Collection[str]) -> str | None:
    if conversion.transfer.cast.is_move or _takes(conversion, "src_scale"):
        return None
    return scale_of(name, conversion.src.dtype, names)


def scale_of(name: str, dtype: str | None, names: Collection[str]) -> str | None:
    """Which of `names` seems to hold this tensor's scales."""
    candidates = [
        name.removesuffix(ending) + other
        for ending, others in _SCALE_ENDINGS.items()
        if name.endswith(ending)
        for other in others
    ]
    if name.endswith("weight") and dtype not in WIDE_FLOATS:
        candidates += [name.removesuffix("weight") + other for other in _LOOSE_ENDINGS]
    return next((candidate for candidate in candidates if candidate in names), None)


def _takes(conversion: Conversion, role: str) -> bool:
    return any(term.role == role for term in conversion.transfer.cast.terms)


def about_values_in(files: Iterable[tuple[Iterable[Piece], Reader]]) -> list[TilecastWarning]:
    """What a sample of the values shows, before anything is converted."""
    tally = Tally()
    for pieces, data in files:
        for source, _, conversion, *_ in pieces:
            if conversion:
                tally.add(source.name, conversion, losses.estimate(source, conversion, data))
    return tally.warnings()


class Tally:
    """The tensors that lose much."""

    def __init__(self) -> None:
        self._zeroed: list[_Found] = []
        self._clipped: list[_Found] = []

    def add(self, name: str, conversion: Conversion, lost: losses.Losses) -> None:
        is_scaled = _takes(conversion, "dst_scale")
        if lost.zeroed >= (_SCALED_ZEROED_FROM if is_scaled else _ZEROED_FROM):
            self._zeroed.append((lost.zeroed, name, conversion))
        # Who asks for saturation means it, and overflow=error has its own say.
        is_meant = conversion.request.overflow in ("saturate", "error")
        if lost.misfits >= (_SCALED_MISFITS_FROM if is_scaled else _MISFITS_FROM) and not is_meant:
            self._clipped.append((lost.misfits, name, conversion))

    def warnings(self) -> list[TilecastWarning]:
        found = [_zeroed(self._zeroed)] if self._zeroed else []
        return [*found, _clipped(self._clipped)] if self._clipped else found


def _zeroed(found: Sequence[_Found]) -> TilecastWarning:
    share, name, conversion = max(found, key=lambda each: each[0])
    return TilecastWarning(
        "values_zeroed",
        f"The cast to {conversion.dst.dtype} turns about {_percent(share)} of the non-zero values "
        f"of {quote(name)} into zero.{likewise(len(found) - 1)}",
        _CHECK_THE_SCALE
        if _takes(conversion, "dst_scale")
        else "A cast does not scale. Choose a wider dst_dtype, give convert a dst_scale, or for a "
        "model use tilecast quantize.",
    )


def _clipped(found: Sequence[_Found]) -> TilecastWarning:
    share, name, conversion = max(found, key=lambda each: each[0])
    cast = conversion.transfer.cast
    fate = "are clipped"
    if not cast.saturate:
        fate = "overflow" if cast.dst.format else "wrap round"
    remedy = _CHECK_THE_SCALE if _takes(conversion, "dst_scale") else "Choose a wider dst_dtype."
    return TilecastWarning(
        "values_clipped",
        f"About {_percent(share)} of the values of {quote(name)} do not fit in "
        f"{conversion.dst.dtype}, and {fate}.{likewise(len(found) - 1)}",
        f"{remedy} If clipping is meant, give overflow=saturate.",
    )


def _percent(share: float) -> str:
    """Short, but never 100% for less than all."""
    digits = 2 if 0.995 <= share < 1 else 1 if share < 0.1 else 0
    return f"{min(share, 0.9999) if share < 1 else share:.{digits}%}"


def likewise(count: int) -> str:
    return f" The like holds for {count} more tensor{'s' * (count > 1)}." if count else ""
