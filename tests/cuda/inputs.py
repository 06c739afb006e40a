"""Sources and operands for a step: mostly ordinary values, which take the kernels' quick way."""

import numpy as np

from tilecast_kernels.cutting import data_boxes

_AWKWARD = np.array([0, -0.0, 1e-45, -1e-40, 1e-38, 6e-8, 3e38, -3e38, np.inf, -np.inf, np.nan])
_AWKWARD_SHARE = 1 / 3000
_RUN = 300  # Longer than a group, so that some groups are all zero or all tiny.


def inputs_for(step):
    """The source, and then each operand, in arrays that are no longer than they must be."""
    rng, cast = np.random.default_rng(0), step.cast
    operands = [
        _operand(rng, term, operand_size(step, index)) for index, term in enumerate(cast.terms)
    ]
    value = cast.src.single or cast.src
    if not cast.terms or value.bits <= 8 or value.format is None:
        return [np.frombuffer(rng.bytes(step.src_nbytes), np.uint8), *operands]
    count = step.src_nbytes // value.itemsize
    sizes = rng.choice([0, 1e-41, 1e-6, 30, *[1] * 12], count // _RUN + 1).repeat(_RUN)[:count]
    return [_with_awkward_values(rng, rng.normal(size=count) * sizes, value), *operands]


def operand_size(step, index):
    strides = step.nest.operand_strides(index)
    return 1 + max((box.reach(strides)[1] for box in data_boxes(step.nest)), default=0)


def _operand(rng, term, count):
    dtype = term.dtype
    if dtype.kind == "exponent":
        return rng.choice([0, 254, 255, *range(118, 130)], count).astype(np.uint8)
    if dtype.format is None:
        return (
            rng.integers(-8 * (dtype.kind == "int"), 8, count).astype(dtype.numpy).view(dtype.raw)
        )
    if term.role.endswith(("zero_point", "mean")):
        return _with_awkward_values(rng, rng.integers(-8, 8, count) / 2, dtype)
    scales = np.exp(rng.normal(-2, 1.5, count))
    return _with_awkward_values(rng, np.where(rng.random(count) < 0.02, -scales, scales), dtype)


@np.errstate(all="ignore")
def _with_awkward_values(rng, values, dtype):
    awkward = rng.random(values.size) < _AWKWARD_SHARE
    values[awkward] = rng.choice(_AWKWARD, awkward.sum())
    return values.astype(dtype.numpy).view(dtype.raw)
