"""Sample files, written byte by byte from the formats' descriptions. No code is tilecast's."""

import json

import ml_dtypes
import numpy as np

CODES = {
    "BOOL": np.bool_, "I8": np.int8, "U8": np.uint8, "I16": np.int16, "U16": np.uint16,
    "I32": np.int32, "U32": np.uint32, "I64": np.int64, "U64": np.uint64, "F16": np.float16,
    "F32": np.float32, "F64": np.float64, "C64": np.complex64, "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz, "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}  # fmt: skip
DUMP_DTYPES = {"float32": 1, "float16": 2, "int8": 3, "int32": 7, "int64": 8, "bfloat16": 27}
DUMP_FORMATS = {
    "NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "FRACTAL_Z_C04": 13, "HWCN": 16,
    "FRACTAL_NZ": 29, "NDC1HWC0": 32, "FRACTAL_Z_3D": 33, "FRACTAL_ZN_LSTM": 38,
}  # fmt: skip
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 1024\n" % (
    b"0" * 64
)


def normal(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def with_header(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def safetensors_bytes(tensors, metadata=None):
    """In the given order and with no padding, so most are misaligned, which the format allows.

    A tensor is an array, or its code, shape and bytes.
    """
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, tensor in tensors.items():
        if isinstance(tensor, np.ndarray):
            code = next(code for code, dtype in CODES.items() if dtype == tensor.dtype)
            tensor = code, tensor.shape, tensor.tobytes()
        code, shape, values = tensor
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": offsets}
        data += values
    return with_header(header, data)


def read_safetensors(data):
    """The tensors and the metadata, as the safetensors package reads them."""
    import safetensors

    tensors = {}
    for name, entry in safetensors.deserialize(data):
        code, shape, values = entry["dtype"], tuple(entry["shape"]), bytes(entry["data"])
        known = code in CODES
        tensors[name] = (
            np.frombuffer(values, CODES[code]).reshape(shape) if known else (code, shape, values)
        )
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, header.get("__metadata__", {})


def _varint(number):
    number %= 1 << 64
    low = bytes([number & 0x7F | (0x80 if number > 0x7F else 0)])
    return low + (_varint(number >> 7) if number > 0x7F else b"")


def field(number, value):
    """One protobuf field. A zero or None is left out, as proto3 writers do."""
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    return _varint(number << 3) + _varint(value) if value else b""


def dumped(
    array, format, original=None, *, groups=0, origin=None, padding=0, dtype=None, shape=None
):
    """A tensor for `dump_bytes`. `origin` is the original format, which only outputs record."""

    def extents(shape):
        return None if shape is None else field(1, b"".join(map(_varint, shape)))

    def original_op():
        """Its dtype has GraphEngine's number, where float32 is 0 as NCHW is: both are left out."""
        return field(1, b"conv") + field(4, DUMP_FORMATS[origin])

    def encode(size_field):
        code = DUMP_DTYPES[array.dtype.name] if dtype is None else dtype
        return b"".join(
            (
                field(1, code),
                field(2, DUMP_FORMATS.get(format, format)),
                field(3, extents(array.shape if shape is None else shape)),
                field(4, origin and original_op()),
                field(size_field, array.nbytes + padding),
                field(size_field + 1, extents(original)),
                field(size_field + 2, groups),
                field(size_field + 3, 0x1240_8000_0000),  # Its address, which we do not read.
            )
        )

    return encode, array.tobytes() + b"\xee" * padding


def dump_bytes(outputs, inputs=(), buffer=b"", workspace=b""):
    header = b"".join(
        (
            field(1, b"2.0"),
            field(2, 1_700_000_000_000_000),
            *(field(3, encode(6)) for encode, _ in outputs),
            *(field(4, encode(5)) for encode, _ in inputs),
            field(5, field(3, len(buffer)) or None),
            field(6, b"conv1"),
            field(8, field(3, len(workspace)) or None),
        )
    )
    data = b"".join(values for _, values in (*inputs, *outputs))
    return with_header(header, data + buffer + workspace)


ONNX_DTYPES = {"float32": 1, "uint8": 2, "int8": 3, "int64": 7, "float16": 10, "float64": 11}


def onnx_tensor(array, name="", *, listed=False, external=None):
    """A TensorProto. Its values are raw, or in the list for their dtype, or in another file."""
    values = field(9, array.tobytes())
    if external:
        pairs = (field(1, k.encode()) + field(2, str(v).encode()) for k, v in external.items())
        values = b"".join(field(13, pair) for pair in pairs) + field(14, 1)
    elif listed and array.dtype.name in ("float32", "float64"):
        values = field(4 if array.itemsize == 4 else 10, array.tobytes())
    elif listed:
        numbers = array.view("u2") if array.dtype == np.float16 else array
        number = 7 if array.itemsize == 8 else 5
        values = field(number, b"".join(map(_varint, numbers.ravel().tolist())))
    extents = b"".join(b"\x08" + _varint(extent) for extent in array.shape)
    return extents + field(2, ONNX_DTYPES[array.dtype.name]) + field(8, name.encode()) + values


def onnx_model(initializers):
    node = field(1, field(1, b"x") + field(4, b"Relu"))
    graph = node + field(2, b"graph") + b"".join(field(5, tensor) for tensor in initializers)
    return field(1, 8) + field(2, b"pytorch") + field(7, graph) + field(8, field(2, 17))


INDEX = "model.safetensors.index.json"


def write_shards(folder, shards):
    """`shards` is a list of tensors by name. Gives the names of the files."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"model-{n:05}-of-{len(shards):05}.safetensors" for n in range(1, len(shards) + 1)]
    weight_map, total = {}, 0
    for name, tensors in zip(names, shards, strict=True):
        (folder / name).write_bytes(safetensors_bytes(tensors, {"format": "pt"}))
        weight_map |= dict.fromkeys(tensors, name)
        total += sum(tensor.nbytes for tensor in tensors.values())
    index = {"metadata": {"total_size": total, "note": "kept"}, "weight_map": weight_map}
    (folder / INDEX).write_text(json.dumps(index))
    return names


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
