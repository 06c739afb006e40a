"""Convert a batch of images from one region of shared memory to another, through tritonclient.

tilecast serve --shared-memory &
python examples/shared_memory.py [127.0.0.1:8000]
"""

import os
import sys

import numpy as np
import tritonclient.http as triton
import tritonclient.utils.shared_memory as shm


def main(address="127.0.0.1:8000"):
    images = np.random.default_rng(0).integers(0, 256, (8, 224, 224, 3), np.uint8)
    result_nbytes = images.size * np.dtype(np.float16).itemsize
    name = f"images-{os.getpid()}"
    memory = shm.create_shared_memory_region(name, f"/{name}", images.nbytes + result_nbytes)
    with triton.InferenceServerClient(address) as client:
        try:
            client.register_system_shared_memory(name, f"/{name}", images.nbytes + result_nbytes)
            shm.set_shared_memory_region(memory, [images])
            source = triton.InferInput("images", images.shape, "UINT8")
            source.set_shared_memory(name, images.nbytes)
            target = triton.InferRequestedOutput("images")
            target.set_shared_memory(name, result_nbytes, offset=images.nbytes)
            parameters = {"src_format": "NHWC", "dst_format": "NCHW", "dst_dtype": "float16"}
            reply = client.infer("transform", [source], outputs=[target], parameters=parameters)
            shape = reply.get_output("images")["shape"]
            result = shm.get_contents_as_numpy(memory, np.float16, shape, offset=images.nbytes)
            same = np.array_equal(result, images.transpose(0, 3, 1, 2))
            del result  # The memory cannot be destroyed while an array looks at it.
            client.unregister_system_shared_memory(name)
        finally:
            shm.destroy_shared_memory_region(memory)
    print(f"The result has the shape {shape}, and {'equals' if same else 'differs from'} NumPy's.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
