"""torch tensors on the CPU, in and out."""

import numpy as np
import pytest

import tilecast
from tests.support import casts
from tests.support.errors import refusal
from tests.support.transfers import Transfer

pytestmark = pytest.mark.extended
FOUR_BIT = ("int4", "uint4", "float4_e2m1fn")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def raw(torch, tensor):
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("dtype", [name for name in casts.BITS if name not in FOUR_BIT])
def test_each_dtype_in_and_out(torch, dtype, backend):
    source, expected = Transfer("NCHW", "NC1HWC0", (2, 19, 3, 5), dtype).arrays()
    tensor = torch.from_numpy(source.view("u1")).view(getattr(torch, dtype))
    result = tilecast.transform(tensor, "NCHW", "NC1HWC0", backend=backend)
    assert (result.dtype, result.shape) == (tensor.dtype, expected.shape)
    assert raw(torch, result) == expected.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz"])
def test_casts_in_range_agree_with_torch(torch, dtype, backend):
    tensor = torch.randn((5, 1000), generator=torch.manual_seed(0)) * 40
    result = tilecast.transform(
        tensor, "ab", "ba", dst_dtype=getattr(torch, dtype), backend=backend
    )
    assert raw(torch, result) == raw(torch, tensor.T.to(result.dtype))


@pytest.mark.parametrize("dtype", FOUR_BIT)
def test_a_dtype_that_torch_lacks_travels_as_uint8(torch, dtype):
    narrow = tilecast.transform(torch.tensor([1.0, 3.0, 6.0]), dst_dtype=dtype)
    assert narrow.dtype == torch.uint8
    assert tilecast.transform(narrow, src_dtype=dtype, dst_dtype="int8").tolist() == [1, 3, 6]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_the_input_is_not_copied(torch, dtype, channels_last, monkeypatch):
    tensor = torch.ones((4, 64, 64, 64), dtype=getattr(torch, dtype))
    tensor = tensor.permute(0, 3, 1, 2) if channels_last else tensor
    addresses = []
    monkeypatch.setattr(
        "tilecast_kernels.numpy_backend.prepare",
        lambda program: (
            lambda buffers: addresses.extend(buffers[name].ctypes.data for name in ("src", "dst"))
        ),
    )
    result = tilecast.transform(tensor, "NCHW", "nChw7c", backend="numpy")
    assert addresses == [tensor.data_ptr(), result.data_ptr()]


def test_views_and_tensors_that_need_gradients(torch):
    base = torch.arange(24.0).reshape(4, 6)
    conjugate = torch.complex(base, base).conj()
    for view in (base.T, base[1:, ::2], base[:1].expand(3, 6), conjugate, conjugate.imag):
        assert torch.equal(tilecast.transform(view, "ab", "ba"), view.T)
    assert torch.equal(tilecast.transform(torch.nn.Parameter(base)), base)
    assert tilecast.transform(torch.tensor(2.5), dst_dtype="int8").tolist() == 2
    assert tilecast.transform(base[:0], "ab", "ba").shape == (6, 0)


def test_out(torch):
    tensor, out = torch.arange(6.0).reshape(2, 3), torch.empty((3, 2), dtype=torch.bfloat16)
    assert tilecast.transform(tensor, "ab", "ba", dst_dtype="bf16", out=out) is out
    assert out.tolist() == tensor.T.tolist()
    for unfit in (np.empty((2, 3), "float32"), torch.empty(3).expand(2, 3), tensor):
        assert refusal("invalid_request", tilecast.transform, tensor, out=unfit).parameter == "out"


def test_tensors_with_no_dense_data_are_refused(torch):
    for tensor in (torch.eye(2).to_sparse(), torch.empty(2, device="meta")):
        refusal("invalid_request", tilecast.transform, tensor)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex32_is_refused_by_name(torch):
    refusal("not_implemented", tilecast.transform, torch.zeros(2, dtype=torch.complex32))


def test_a_result_that_memory_cannot_hold_is_too_large(torch):
    refusal("too_large", tilecast.transform, torch.zeros(1).expand(1 << 25, 1 << 25))


def test_writing_to_out_stops_a_backward_pass_that_saved_it(torch):
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    tilecast.transform(torch.arange(3.0), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_may_be_an_inference_tensor(torch):
    with torch.inference_mode():
        assert tilecast.transform(torch.arange(3.0), out=torch.empty(3)).tolist() == [0, 1, 2]


def to_nhwc(tensor):
    return tilecast.transform(tensor * 2, "NCHW", "NHWC") + 1


@pytest.mark.filterwarnings("error:.*[Dd]ynamo")
def test_torch_compile_makes_a_graph_break(torch):
    plan = tilecast.plan("NHWC", "NCHW", src_dtype="float32", src_shape=(-1, 4, 5, 3))
    graphs = []

    def record(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda tensor: plan(to_nhwc(tensor)) - 3, backend=record)
    for batch in (2, 2, 3):
        tensor = torch.randn(batch, 3, 4, 5)
        assert torch.equal(compiled(tensor), tensor * 2 + 1 - 3)
    assert graphs


@pytest.mark.filterwarnings("error:.*[Dd]ynamo")
def test_quantising_is_a_graph_break_too(torch):
    def round_trip(weight):
        return tilecast.dequantize(tilecast.quantize(weight * 2, "mxfp4"), dst_dtype="float32")

    weight = torch.tensor([[0.25, -1.5, 3.0, 1.0] * 8])
    assert torch.equal(torch.compile(round_trip, backend="eager")(weight), weight * 2)


def test_torch_compile_does_not_recompile_tilecast_for_each_format(torch):
    tensor = torch.ones(2, 3, 4, 5)
    compiled = torch.compile(tilecast.transform, backend="eager")
    compiled(tensor, "NCHW", "NHWC")
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(tensor, "NCHW", "nChw8c").shape == (2, 1, 4, 5, 8)


def export(torch, tensor, **options):
    class Model(torch.nn.Module):
        def forward(self, tensor):
            return to_nhwc(tensor)

    return torch.export.export(Model(), (tensor,), **options)


TRACERS = {
    "export": export,
    "vmap": lambda torch, tensor: torch.vmap(to_nhwc)(tensor[None]),
    "jit.trace": lambda torch, tensor: torch.jit.trace(to_nhwc, tensor),
    "functionalize": lambda torch, tensor: torch.func.functionalize(to_nhwc)(tensor),
    "make_fx": lambda torch, tensor: torch.fx.experimental.proxy_tensor.make_fx(to_nhwc)(tensor),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*deprecated")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_that_cannot_see_the_work_is_refused(torch, tracer):
    pytest.importorskip("torch.fx.experimental.proxy_tensor")
    error = refusal("invalid_request", TRACERS[tracer], torch, torch.ones(2, 3, 4, 5))
    assert "before or after the traced function" in error.hint


def test_a_strict_export_says_that_tilecast_is_the_cause(torch):
    with pytest.raises(RuntimeError, match="tilecast cannot be part of a graph"):
        export(torch, torch.ones(2, 3, 4, 5), strict=True)


@pytest.mark.filterwarnings("error::tilecast.TilecastWarning")
def test_a_transposed_view_of_pairs_brings_a_warning(torch):
    pairs = torch.full((2, 3), 0x72, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert tilecast.transform(pairs, "ab", "ba", dst_dtype="float32")[:, 0].tolist() == [1, 6] * 3
    with pytest.warns(tilecast.TilecastWarning, match="transposed view"):
        tilecast.transform(pairs.t(), dst_dtype="float32")
