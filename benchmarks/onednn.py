"""oneDNN's reorder through ctypes: an outside reference for tags, and a rival to time."""

import ctypes
import functools
import os
import weakref
from pathlib import Path

import numpy as np

DTYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6,
          "float64": 7, "float8_e5m2": 9, "float8_e4m3fn": 10}  # fmt: skip
_CPU_ENGINE = _IN_ORDER_STREAM = 1
_ARG_FROM, _ARG_TO = 1, 17
_UNIMPLEMENTED = 3
_MAX_RANK = 12
_NEW_NAMESPACE, _ASK_NAMESPACE = -1, 1
_SKIPPED_THREAD_KEYS = 512


class UnimplementedError(RuntimeError):
    """oneDNN has no reorder for this pair."""


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


def library_path():
    """Where conda-forge's `onednn` package puts the library under ONEDNN_PREFIX."""
    default = Path(__file__).resolve().parents[1] / ".tools" / "onednn"
    return Path(os.environ.get("ONEDNN_PREFIX", default)) / "lib" / "libdnnl.so"


def _open_in(namespace, name):
    loader = ctypes.CDLL(None)
    loader.dlmopen.restype, loader.dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    if not (handle := loader.dlmopen(namespace, os.fsencode(name), os.RTLD_NOW)):
        raise OSError(loader.dlerror().decode())
    loader.dlinfo(ctypes.c_void_p(handle), _ASK_NAMESPACE, ctypes.byref(namespace))
    return ctypes.CDLL(str(name), handle=handle)


@functools.cache
def _library():
    """Loaded in a namespace of its own: it needs a newer libstdc++ than NumPy may have loaded."""
    namespace = ctypes.c_long(_NEW_NAMESPACE)
    libc = _open_in(namespace, "libc.so.6")
    # A second libc numbers its thread keys from 0 again, over those of the first.
    for _ in range(_SKIPPED_THREAD_KEYS):
        libc.pthread_key_create(ctypes.byref(ctypes.c_uint()), None)
    library = _open_in(namespace, library_path())
    library.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
    return library


def _call(name, *arguments):
    if status := getattr(_library(), f"dnnl_{name}")(*arguments):
        kind = UnimplementedError if status == _UNIMPLEMENTED else RuntimeError
        raise kind(f"dnnl_{name} returned status {status}")


def _create(name, *arguments):
    handle = ctypes.c_void_p()
    _call(name, ctypes.byref(handle), *arguments)
    return handle


@functools.cache
def _engine_and_stream():
    engine = _create("engine_create", _CPU_ENGINE, ctypes.c_size_t(0))
    return engine, _create("stream_create", engine, _IN_ORDER_STREAM)


class Reorder:
    """Built once and called many times.

    Tags are generic (`aBcd16b`), `shape` is logical, and dtypes are keys of `DTYPES`.
    """

    def __init__(self, src_tag, dst_tag, shape, src_dtype, dst_dtype):
        engine, self._stream = _engine_and_stream()
        src, dst = (
            self._describe(tag, shape, dtype)
            for tag, dtype in ((src_tag, src_dtype), (dst_tag, dst_dtype))
        )
        self.src_nbytes, self.dst_nbytes = map(_library().dnnl_memory_desc_get_size, (src, dst))
        choice = self._own(
            "primitive_desc", "reorder_primitive_desc_create", src, engine, dst, engine, None
        )
        self._primitive = self._own("primitive", "primitive_create", choice)
        self._src, self._dst = (
            self._own("memory", "memory_create", end, engine, None) for end in (src, dst)
        )
        self._arguments = (_Argument * 2)((_ARG_FROM, self._src), (_ARG_TO, self._dst))

    def _own(self, kind, constructor, *arguments):
        handle = _create(constructor, *arguments)
        weakref.finalize(self, _call, f"{kind}_destroy", handle)
        return handle

    def _describe(self, tag, shape, dtype):
        extents = (ctypes.c_int64 * _MAX_RANK)(*shape)
        arguments = len(shape), extents, DTYPES[dtype], tag.encode()
        return self._own("memory_desc", "memory_desc_create_with_string_tag", *arguments)

    def __call__(self, src, out=None):
        """Between C-contiguous arrays of the stored sizes. A new result is flat bytes."""
        out = np.empty(self.dst_nbytes, np.uint8) if out is None else out
        ends = (self._src, src, self.src_nbytes), (self._dst, out, self.dst_nbytes)
        for memory, array, nbytes in ends:
            if array.nbytes != nbytes or not array.flags.c_contiguous:
                raise ValueError(f"oneDNN needs {nbytes} contiguous bytes, not {array.nbytes}")
            _call("memory_set_data_handle", memory, ctypes.c_void_p(array.ctypes.data))
        _call("primitive_execute", self._primitive, self._stream, 2, self._arguments)
        _call("stream_wait", self._stream)
        return out
