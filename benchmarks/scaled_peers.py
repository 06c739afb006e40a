"""The jobs of jobs.py in OpenCV, onnxruntime and PyTorch. Each allocates its result."""

import cv2
import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from benchmarks import jobs
from benchmarks.peers import to_torch
from tilecast_kernels.threads import thread_count

NAMES = ("OpenCV", "onnxruntime", "PyTorch", "torch.compile")


def check(name, result, expected):
    """Peers multiply by inverses and fuse, so they may be one step away."""
    result = result.float().numpy() if isinstance(result, torch.Tensor) else result
    step = 1 if expected.dtype == np.int8 else 0.01
    wanted = expected.astype(np.float32)
    if not np.allclose(result.reshape(wanted.shape), wanted, rtol=0.01, atol=step):
        raise SystemExit(f"{name} and tilecast disagree")


def opencv(frames):
    """To float32, since it has no float16 blob; it is not charged for a cast."""
    rows = frames.reshape(-1, jobs.SIDE, jobs.PITCH)[..., : jobs.SIDE * 3]
    images = [image.reshape(jobs.SIDE, jobs.SIDE, 3) for image in rows]
    options = cv2.dnn.Image2BlobParams()
    options.mean, options.scalefactor = jobs.MEAN, tuple(1 / std for std in jobs.STD)
    options.swapRB = True
    return lambda: cv2.dnn.blobFromImagesWithParams(images, options)


def _onnx_operations(number, values):
    """The input's shape, and a chain of operators with their other inputs and attributes."""
    side = jobs.SIDE
    normalised = [
        ("Slice", [[0], [side * 3], [2]], {}),
        ("Reshape", [[-1, side, side, 3]], {}),
        ("Transpose", [], {"perm": (0, 3, 1, 2)}),
        ("Gather", [[2, 1, 0]], {"axis": 1}),
        ("Cast", [], {"to": TensorProto.FLOAT}),
        ("Sub", [np.float32(jobs.MEAN).reshape(3, 1, 1)], {}),
        ("Div", [np.float32(jobs.STD).reshape(3, 1, 1)], {}),
    ]
    if number == 0:
        return (-1, side, jobs.PITCH), [*normalised, ("Cast", [], {"to": TensorProto.FLOAT16})]
    if number == 1:
        return (-1, side, jobs.PITCH), [
            *normalised,
            ("QuantizeLinear", [values["dst_scale"], np.int8(values["dst_zero_point"])], {}),
            ("Pad", [[0, 0, 0, 0, 0, 1, 0, 0]], {}),
            ("Transpose", [], {"perm": (0, 2, 3, 1)}),
        ]
    if number == 2:
        return (-1, 16, 52, 64, 16), [
            ("Slice", [[0], [52], [3]], {}),
            ("Transpose", [], {"perm": (0, 1, 4, 2, 3)}),
            ("Reshape", [[-1, 256, 52, 52]], {}),
            ("Slice", [[0], [255], [1]], {}),
            ("DequantizeLinear", [values["src_scale"], np.int8(values["src_zero_point"])], {}),
        ]
    return None  # Its CPU kernels have neither bfloat16 nor blocks on two axes.


def in_onnxruntime(source, shape, operations):
    nodes, constants = [], []
    for index, (operator, inputs, attributes) in enumerate(operations):
        names = [f"constant {index} {k}" for k in range(len(inputs))]
        constants += map(numpy_helper.from_array, map(np.asarray, inputs), names)
        nodes.append(
            helper.make_node(operator, [f"{index}", *names], [f"{index + 1}"], **attributes)
        )
    code = helper.np_dtype_to_tensor_dtype(source.dtype)
    ends = [helper.make_tensor_value_info("0", code, None)]
    graph = helper.make_graph(
        nodes, "job", ends, [helper.make_empty_tensor_value_info(f"{len(nodes)}")], constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"0": source.reshape(shape)})[0]


def peers_for(number, source):
    job = jobs.JOBS[number]
    tensor = to_torch(source)
    values = {role: torch.from_numpy(value) for role, value in job.values.items()}
    compiled = torch.compile(job.in_torch)
    peers = {
        "PyTorch": lambda: job.in_torch(tensor, **values),
        "torch.compile": lambda: compiled(tensor, **values),
    }
    if number == 0:
        peers["OpenCV"] = opencv(source)
    if graph := _onnx_operations(number, job.values):
        peers["onnxruntime"] = in_onnxruntime(source, *graph)
    return peers
