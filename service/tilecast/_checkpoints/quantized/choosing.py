"""Which weights to quantise: those of the linear layers, as far as names and shapes tell."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tilecast._checkpoints.quantized.config import FLOATS
from tilecast._checkpoints.quantized.model import Model
from tilecast._checkpoints.quantized.refusals import unquantizable
from tilecast._checkpoints.quantized.weights import Weight
from tilecast._checkpoints.rules import Rule, Rules
from tilecast._errors import quote
from tilecast._files.cautions import likewise
from tilecast._warnings import TilecastWarning

_SUFFIX = ".weight"
TOWERS = ("vision_tower", "vision_model", "visual", "audio_tower", "multi_modal_projector", "mtp")
_EMBEDDING = re.compile(
    r"(^|\.)([^.]*embed[^.]*(\.\d+)?|wte|wpe|shared|relative_attention_bias)$", re.IGNORECASE
)
_OUTPUT = re.compile(r"(^|\.)(lm_head|output|output_layer)$")
Kinds = dict[str, re.Pattern[str]]  # Each is searched for in a module's name.
# These are left alone unless --include names them.
_DELICATE: Kinds = {
    "an embedding": re.compile(rf"embed|{_EMBEDDING.pattern}", re.IGNORECASE),
    "the output layer": _OUTPUT,
    "a router": re.compile(r"(^|\.)(gate|shared_expert_gate|router(\.[^.]+)?)$"),
    "a norm": re.compile(r"norm$", re.IGNORECASE),
    "not the language model": re.compile(rf"(^|\.)({'|'.join(TOWERS)})\."),
}
_CONV1D = re.compile(r"(^|\.)(c_attn|q_attn|c_proj|c_fc)$")
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer", "gpt-sw3", "clvp")
_EXPERTS = re.compile(r"expert|moe")
# Servers fuse each of these into one matrix, which has one global scale.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)


class Choice(NamedTuple):
    is_chosen: bool
    reason: str
    is_overruled: bool = False  # It is left for the loaders' sake, though --include names it.


def choose(
    model: Model, include: Sequence[str], exclude: Sequence[str], bits: int
) -> dict[str, Choice]:
    """By the weight's name. `bits` are those of the scheme's codes."""
    rules, excluding = Rules([Rule((*include,), (*exclude,))]), Rules([Rule((), (*exclude,))])
    rules.check_patterns(list(model.weights), "weight")
    unloadable = _unloadable(model, bits)
    choices = {}
    for name, weight in model.weights.items():
        if rules.choosing(name):
            with weight.stored.blamed():
                choices[name] = _judge(weight, unloadable, is_named=bool(include))
        else:
            reason = "not included" if excluding.choosing(name) else "excluded"
            choices[name] = Choice(False, reason)
    return choices


def _unloadable(model: Model, bits: int) -> Kinds:
    """The modules of this model that transformers would not load once they were quantised."""
    kinds = {}
    if any(name in _CONV1D_MODELS for name in model.config.model_types()):
        kinds["a Conv1D"] = _CONV1D
    is_tied = model.config.ties_embeddings
    if is_tied is None:
        is_tied = not any(_OUTPUT.search(module_of(weight)) for weight in model.weights.values())
    if is_tied:
        kinds |= {"a tied embedding": _EMBEDDING, "a tied output layer": _OUTPUT}
    elif bits < 8:
        kinds["an embedding"] = _EMBEDDING
    return kinds


def _judge(weight: Weight, unloadable: Kinds, *, is_named: bool) -> Choice:
    _check_readable(weight)
    module = module_of(weight)
    if not weight.is_quantized and weight.stored.dtype not in (*FLOATS, "float64"):
        return Choice(False, "not floats")
    if len(weight.shape) != 2 or 0 in weight.shape:
        return Choice(False, "not a matrix")
    if module == weight.name:
        return Choice(False, "not a layer's weight")
    if kind := _kind_of(module, unloadable):
        return Choice(False, kind, is_overruled=is_named)
    if is_named:
        return Choice(True, "included")
    kind = _kind_of(module, _DELICATE)
    return Choice(False, kind) if kind else Choice(True, "a linear layer")


def _kind_of(module: str, kinds: Kinds) -> str | None:
    return next((kind for kind, pattern in kinds.items() if pattern.search(module)), None)


def _check_readable(weight: Weight) -> None:
    if weight.stored.is_packed:
        fault = f"{quote(weight.name)} has been packed to {weight.tensor.format}."
        raise unquantizable("invalid_request", fault, "Unpack it first.", parameter="IN")
    if len(weight.shape) == 3 and _EXPERTS.search(weight.name):
        glob = "*.experts.*" if ".experts." in weight.name else glob_for(weight.name)
        raise unquantizable(
            "not_implemented",
            f"{quote(weight.name)} holds many experts in one tensor, and compressed-tensors' "
            "convention has one matrix to a weight.",
            f"To keep such tensors unquantised, give --exclude {glob!r}.",
        )


def warnings_about(choices: Mapping[str, Choice]) -> list[TilecastWarning]:
    if not (names := [name for name, choice in choices.items() if choice.is_overruled]):
        return []
    detail = (
        f"{quote(names[0])} is included, but is left unquantised: it is "
        f"{choices[names[0]].reason}, and transformers would not load it.{likewise(len(names) - 1)}"
    )
    return [TilecastWarning("tensor_skipped", detail)]


def glob_for(name: str) -> str:
    """For this weight in every layer."""
    return re.sub(r"^.*\.\d+\.", "*.", name)


def module_of(weight: Weight) -> str:
    return weight.name.removesuffix(_SUFFIX)


def is_embedding(module: str) -> bool:
    return bool(_EMBEDDING.search(module))


def fused_with(name: str, chosen: Collection[str]) -> tuple[str, ...]:
    """The weights that a server joins into one, this one among them."""
    last = name.removesuffix(_SUFFIX).rpartition(".")[2]
    parent = name.removesuffix(last + _SUFFIX)
    family = next((family for family in _FUSED if last in family), (last,))
    return tuple(sibling for each in family if (sibling := parent + each + _SUFFIX) in chosen)
