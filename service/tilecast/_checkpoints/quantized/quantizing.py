"""`quantize` as a job."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilecast._checkpoints.quantized import choosing, rewriting, targets
from tilecast._checkpoints.quantized.choosing import Choice
from tilecast._checkpoints.quantized.config import FLOATS
from tilecast._checkpoints.quantized.encoding import Family, Quantizing
from tilecast._checkpoints.quantized.model import Model, open_model
from tilecast._checkpoints.quantized.refusals import unquantizable
from tilecast._checkpoints.quantized.rewriting import Fate, Rewriting
from tilecast._checkpoints.quantized.targets import Target
from tilecast._checkpoints.quantized.weights import Weight
from tilecast._errors import TilecastError, doing
from tilecast._quantization.schemes import parse_scheme


def plan(
    source: Path,
    out: str,
    scheme_text: str,
    include: Sequence[str],
    exclude: Sequence[str],
    backend: str,
) -> Rewriting:
    with doing("quantise"):
        scheme = parse_scheme(scheme_text)
    targets.check_scheme(scheme)
    model = open_model(source, Path(out))
    choices = choosing.choose(model, include, exclude, scheme.dtype.bits)
    chosen = {name: model.weights[name] for name, choice in choices.items() if choice.is_chosen}
    if not chosen:
        raise _nothing_chosen(choices)
    dtype, weights = _dtype_of(model), list(chosen.values())
    target = targets.target_for(scheme, dtype)
    targets.check_groups(target, weights)
    works = _works(chosen, target)
    fates = [
        Fate(weight, works[name], "quantized", str(target.convention), choices[name].reason)
        if name in works
        else rewriting.as_plain(weight, dtype, choices[name].reason)
        for name, weight in model.weights.items()
    ]
    quantization = targets.quantization_config(target, model, weights)
    planned = rewriting.plan(model, fates, out, backend, model.config.rewritten(quantization, None))
    warnings = choosing.warnings_about(choices) + targets.warnings_about(target, weights)
    return planned._replace(warnings=planned.warnings + warnings)


def _dtype_of(model: Model) -> str:
    """As a loader finds it: from the config, or else from the first plain floats."""
    plain = (weight.stored.dtype for weight in model.weights.values() if not weight.is_quantized)
    return model.config.dtype or next((dtype for dtype in plain if dtype in FLOATS), "bfloat16")


def _works(chosen: Mapping[str, Weight], target: Target) -> dict[str, Quantizing]:
    families: dict[tuple[str, ...], Family] = {}
    works = {}
    for name, weight in chosen.items():
        names = choosing.fused_with(name, chosen) if target.scheme.global_scale else (name,)
        family = families.setdefault(names, Family([chosen[each] for each in names]))
        works[name] = Quantizing(weight, target, family)
    return works


def _nothing_chosen(choices: Mapping[str, Choice]) -> TilecastError:
    reasons = collections.Counter(choice.reason for choice in choices.values())
    listed = "; ".join(f"{reason}: {count}" for reason, count in reasons.most_common())
    return unquantizable(
        "tensor_not_found",
        f"No tensor is one to quantise ({listed or 'there are none'}).",
        "Only matrices named MODULE.weight are. --include can name routers and output layers.",
        suggestions=[],
    )
