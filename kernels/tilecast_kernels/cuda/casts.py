"""Render a cast, and its scale rule, as the CUDA types and functions that every kernel calls.

`Terms` holds all that follows from the operands alone, so that it is worked out once for a group.
`load_terms` makes it from the operands. Under a rule `find_terms` makes it from a group's extremes
and the operands that are `Given`, and stores those that it finds. `convert` casts one element with
it, and `quick_value` feeds `Encoder`.
"""

import functools
from collections.abc import Hashable, Iterable, Sequence

from tilecast_kernels.casts.expr import Expr, in_order
from tilecast_kernels.casts.policy import Cast
from tilecast_kernels.casts.recipes import CACHED_RECIPES, Codec, recipe
from tilecast_kernels.casts.scales import ScaleRule, finding
from tilecast_kernels.cuda import instructions
from tilecast_kernels.cuda.expressions import c_type, statements

_WIDEST_LOAD = 16
_OPERANDS = "const Operands<TERMS>& operands"


@functools.lru_cache(maxsize=CACHED_RECIPES)
def render(cast: Cast, rule: ScaleRule | None = None) -> str:
    new, old = (
        _Rendering(cast, codec).text(rule)
        for codec in (instructions.NEW_CODEC, instructions.OLD_CODEC)
    )
    return new if new == old else f"#if __CUDA_ARCH__ >= 890\n{new}\n#else\n{old}\n#endif"


@functools.lru_cache(maxsize=CACHED_RECIPES)
def terms_nbytes(cast: Cast) -> int:
    """The most that `Terms` takes on any GPU."""
    return _Rendering(cast, instructions.NEW_CODEC).terms_nbytes if cast.terms else 0


class _Rendering:
    def __init__(self, cast: Cast, codec: Codec) -> None:
        self.cast, self.codec = cast, codec
        self.encoder = instructions.quick_encoder(cast, codec)
        self.exact = recipe(cast, codec)[-1]
        self.quick = instructions.quick_value(cast, codec) if self.encoder else None
        results = filter(None, (self.exact, self.quick))
        self.terms = {_shape(node): node for node in _terms_of(in_order(*results))}

    @property
    def terms_nbytes(self) -> int:
        """A power of two, so that a few wide loads fetch it."""
        return self.cast.working.itemsize << max(len(self.terms) - 1, 0).bit_length()

    def text(self, rule: ScaleRule | None) -> str:
        cast = self.cast
        alignment = min(self.terms_nbytes, _WIDEST_LOAD)
        count = self.terms_nbytes // cast.working.itemsize
        lines = [
            f"using Src = {c_type(cast.src.raw)};",
            f"using Dst = {c_type(cast.dst.raw)};",
            f"using Value = {c_type((cast.src.single or cast.src).raw)};",
            f"using Encoder = {self.encoder or 'NoEncoder'};",
            f"constexpr u32 TERMS = {len(cast.terms)}, EXTREMES = {rule.extremes if rule else 1};",
            f"[[maybe_unused]] constexpr u32 VALUES = {2 if cast.src.single else 1};",
            f"struct alignas({alignment}) Terms {{ {c_type(cast.working.numpy)} at[{count}]; }};",
            *self._make_terms(),
            *self._load_terms(),
            *self._find_terms(rule),
            *self._on_element("Dst convert(Src", self.exact),
            *self._on_element("f32 quick_value(Value", self.quick),
        ]
        return "\n".join(lines)

    def _make_terms(self) -> list[str]:
        parameters = (f"{self._operand_type(k)} operand{k}" for k in range(len(self.cast.terms)))
        lines, names = statements(list(self.terms.values()), _operand_name)
        return _function(f"Terms make_terms({', '.join(parameters)})", lines, _braces(names))

    def _load_terms(self) -> list[str]:
        loads = ", ".join(map(self._load, range(len(self.cast.terms))))
        return _function(f"Terms load_terms({_OPERANDS})", [], f"make_terms({loads})")

    def _find_terms(self, rule: ScaleRule | None) -> list[str]:
        results = dict(finding(rule, self.cast, self.codec).results) if rule else {}
        operands = range(len(self.cast.terms))
        loads = (self._load(k) if rule and k not in results else "0" for k in operands)

        def known(node: Expr) -> str | None:
            places = {"input": "extremes.bits", "operand": "given.bits"}
            return f"{places[node.op]}[{node.value}]" if node.op in places else None

        lines, names = statements(list(results.values()), known)
        found = dict(zip(results, names, strict=True))
        lines += [f"store_global(operands.at[{k}], {name});" for k, name in found.items()]
        every = ", ".join(found.get(k, f"given.bits[{k}]") for k in operands)
        return [
            "struct Given { u64 bits[TERMS + 1]; };",
            *_function(f"Given load_given({_OPERANDS})", [], _braces(loads)),
            *_function(
                f"Terms find_terms(Extremes<EXTREMES> extremes, const Given& given, {_OPERANDS})",
                lines,
                f"make_terms({every})",
            ),
        ]

    def _on_element(self, start: str, result: Expr | None) -> list[str]:
        places = {shape: f"terms.at[{index}]" for index, shape in enumerate(self.terms)}
        from_operands = _from_operands_alone(in_order(result)) if result else set()

        def known(node: Expr) -> str | None:
            if node in from_operands:
                return places[_shape(node)]
            return "bits" if node.op == "input" else None

        lines, (name,) = statements([result], known) if result else ([], ["0"])
        return _function(f"{start} bits, const Terms& terms)", lines, name)

    def _operand_type(self, index: int) -> str:
        return c_type(self.cast.terms[index].dtype.raw)

    def _load(self, index: int) -> str:
        return f"load_global<{self._operand_type(index)}>(operands.at[{index}])"


def _function(head: str, lines: Iterable[str], result: str) -> list[str]:
    return [f"DEVICE {head} {{", *(f"  {line}" for line in lines), f"  return {result};", "}"]


def _braces(names: Iterable[str]) -> str:
    return "{" + ", ".join(names) + "}"


def _operand_name(node: Expr) -> str | None:
    return f"operand{node.value}" if node.op == "operand" else None


def _depending_on(leaf: str, nodes: Sequence[Expr]) -> set[Expr]:
    found: set[Expr] = set()
    for node in nodes:
        if node.op == leaf or not found.isdisjoint(node.args):
            found.add(node)
    return found


def _from_operands_alone(nodes: Sequence[Expr]) -> set[Expr]:
    return _depending_on("operand", nodes) - _depending_on("input", nodes)


def _terms_of(nodes: Sequence[Expr]) -> list[Expr]:
    """The values that follow from the operands alone, and that the element meets."""
    alone = _from_operands_alone(nodes)
    return [term for node in nodes if node not in alone for term in node.args if term in alone]


def _shape(node: Expr) -> Hashable:
    """Equal for nodes that compute the same, though two recipes made them."""
    return node.op, node.type, node.value, node.name, tuple(map(_shape, node.args))
