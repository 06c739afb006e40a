"""How far apart two runs of floats are, in one pass and in float64 arithmetic."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from tilecast_kernels.lazy import once
from tilecast_kernels.llvm.jit import Compiled, compile_kernel

BATCH = 2048  # The values that share one entry of `Distances.peaks`.
_LANES = 8
_WIDE = f"<{_LANES} x double>"
_SINGLE = f"<{_LANES} x float>"
_MASK = f"<{_LANES} x i1>"
# Each lane keeps its own total of these, in this order.
_TOTALS = ("aa", "gg", "ee", "ag", "largest", "ratio", "outside")
_SIGNATURE = ctypes.CFUNCTYPE(
    None, *[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_double, ctypes.c_double
)
DTYPES = ("float32", "float16", "bfloat16")


class Run(NamedTuple):
    bits: Any  # A flat array.
    dtype: str  # One of `DTYPES`.


class Distances(NamedTuple):
    """With a NaN or an infinity among the values, `squares` is not finite and nothing holds."""

    squares: tuple[float, float, float]  # The sums of actual², golden² and error².
    product: float  # The sum of actual * golden.
    max_abs_error: float
    max_rel_error: float  # Where golden is not zero.
    outside: int  # How many errors are above atol + rtol * |golden|.
    peaks: Any  # The largest of those errors in each batch, or 0.


def distances(actual: Run, golden: Run, rtol: float, atol: float) -> Distances:
    """Of two runs whose one size is a positive multiple of `BATCH`."""
    batches = actual.bits.size // BATCH
    if not (batches and actual.bits.size == golden.bits.size == batches * BATCH):
        raise ValueError("The arrays are not of the same whole number of batches.")
    totals, peaks = np.empty((len(_TOTALS), _LANES)), np.empty(batches)
    compiled = _compiled(actual.dtype, golden.dtype)
    arrays = np.ascontiguousarray(actual.bits), np.ascontiguousarray(golden.bits), totals, peaks
    addresses = (array.ctypes.data for array in arrays)
    _SIGNATURE(compiled.address)(*addresses, batches, rtol, atol)
    aa, gg, ee, ag, largest, ratio, outside = totals.tolist()
    squares = sum(aa), sum(gg), sum(ee)
    return Distances(squares, sum(ag), max(largest), max(ratio), int(sum(outside)), peaks)


@once
def _compiled(actual: str, golden: str) -> Compiled:
    return compile_kernel(source(actual, golden))


def _load(name: str, dtype: str) -> str:
    """`%name` becomes the values of `%name.base` from `%index` on."""
    element = {"float32": "float", "float16": "half", "bfloat16": "i16"}[dtype]
    stored = f"<{_LANES} x {element}>"
    lines = [
        f"%{name}.address = getelementptr {element}, ptr %{name}.base, i64 %index",
        f"%{name}.stored = load {stored}, ptr %{name}.address, align 1",
    ]
    if dtype == "bfloat16":
        words = f"<{_LANES} x i32>"
        lines += [
            f"%{name}.low = zext {stored} %{name}.stored to {words}",
            f"%{name}.high = shl {words} %{name}.low, <{', '.join(['i32 16'] * _LANES)}>",
            f"%{name}.single = bitcast {words} %{name}.high to {_SINGLE}",
        ]
    else:
        widen = "fpext" if dtype == "float16" else "bitcast"
        lines.append(f"%{name}.single = {widen} {stored} %{name}.stored to {_SINGLE}")
    lines.append(f"%{name} = fpext {_SINGLE} %{name}.single to {_WIDE}")
    return "\n".join(lines)


def _splat(name: str, scalar: str) -> str:
    return (
        f"%{name}.first = insertelement {_WIDE} poison, double {scalar}, i32 0\n"
        f"%{name} = shufflevector {_WIDE} %{name}.first, {_WIDE} poison, "
        f"<{_LANES} x i32> zeroinitializer"
    )


def _each_total(template: str) -> str:
    return "\n".join(template.format(name=name, row=row) for row, name in enumerate(_TOTALS))


def source(actual: str, golden: str) -> str:
    """`%x.before` is a total as a batch begins, `%x` as a step begins, and `%x.next` after it."""
    w, zero, suffix = _WIDE, "zeroinitializer", f"v{_LANES}f64"
    before = f"%{{name}}.before = phi {w} [{zero}, %entry], [%{{name}}.next, %batch.end]"
    during = f"%{{name}} = phi {w} [%{{name}}.before, %batch], [%{{name}}.next, %step.end]"
    store = (
        f"%{{name}}.row = getelementptr {w}, ptr %totals, i64 {{row}}\n"
        f"store {w} %{{name}}.next, ptr %{{name}}.row, align 8"
    )
    return f"""
declare {w} @llvm.fabs.{suffix}({w})
declare {w} @llvm.fmuladd.{suffix}({w}, {w}, {w})
declare double @llvm.vector.reduce.fmax.{suffix}({w})

define void @kernel(ptr %a.base, ptr %g.base, ptr %totals, ptr %peaks, i64 %batches,
                    double %rtol.scalar, double %atol.scalar) {{
entry:
  {_splat("rtol", "%rtol.scalar")}
  {_splat("atol", "%atol.scalar")}
  {_splat("one", "1.0")}
  br label %batch

batch:
  %number = phi i64 [0, %entry], [%number.next, %batch.end]
  {_each_total(before)}
  %first = mul i64 %number, {BATCH}
  %stop = add i64 %first, {BATCH}
  br label %step

step:
  %index = phi i64 [%first, %batch], [%index.next, %step.end]
  %peak = phi {w} [{zero}, %batch], [%peak.next, %step.end]
  {_each_total(during)}
  {_load("a", actual)}
  {_load("g", golden)}
  %difference = fsub {w} %a, %g
  %e = call {w} @llvm.fabs.{suffix}({w} %difference)
  %size = call {w} @llvm.fabs.{suffix}({w} %g)
  %aa.next = call {w} @llvm.fmuladd.{suffix}({w} %a, {w} %a, {w} %aa)
  %gg.next = call {w} @llvm.fmuladd.{suffix}({w} %g, {w} %g, {w} %gg)
  %ee.next = call {w} @llvm.fmuladd.{suffix}({w} %e, {w} %e, {w} %ee)
  %ag.next = call {w} @llvm.fmuladd.{suffix}({w} %a, {w} %g, {w} %ag)
  %is.largest = fcmp ogt {w} %e, %largest
  %largest.next = select {_MASK} %is.largest, {w} %e, {w} %largest

  ; The limit is rounded twice, as NumPy rounds it.
  %share = fmul {w} %rtol, %size
  %limit = fadd {w} %atol, %share
  %is.outside = fcmp ogt {w} %e, %limit
  %one.more = fadd {w} %outside, %one
  %outside.next = select {_MASK} %is.outside, {w} %one.more, {w} %outside
  %is.higher = fcmp ogt {w} %e, %peak
  %higher = select {_MASK} %is.higher, {w} %e, {w} %peak
  %peak.next = select {_MASK} %is.outside, {w} %higher, {w} %peak

  ; A division would cost more than all the rest, so it waits for a new largest ratio.
  %record = fmul {w} %ratio, %size
  %is.past = fcmp ogt {w} %e, %record
  %has.size = fcmp ogt {w} %size, {zero}
  %is.record = and {_MASK} %is.past, %has.size
  %lanes = bitcast {_MASK} %is.record to i{_LANES}
  %any = icmp ne i{_LANES} %lanes, 0
  br i1 %any, label %divide, label %step.end, !prof !0

divide:
  %quotient = fdiv {w} %e, %size
  %ratio.new = select {_MASK} %is.record, {w} %quotient, {w} %ratio
  br label %step.end

step.end:
  %ratio.next = phi {w} [%ratio, %step], [%ratio.new, %divide]
  %index.next = add i64 %index, {_LANES}
  %more.steps = icmp ult i64 %index.next, %stop
  br i1 %more.steps, label %step, label %batch.end

batch.end:
  %batch.peak = call nnan double @llvm.vector.reduce.fmax.{suffix}({w} %peak.next)
  %peak.address = getelementptr double, ptr %peaks, i64 %number
  store double %batch.peak, ptr %peak.address
  %number.next = add i64 %number, 1
  %more.batches = icmp ult i64 %number.next, %batches
  br i1 %more.batches, label %batch, label %done

done:
  {_each_total(store)}
  ret void
}}

!0 = !{{!"branch_weights", i32 1, i32 1000}}
"""
