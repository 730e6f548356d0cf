"""For each back end, a `stage` that uploads `image`, runs a kernel and downloads `result`.

Each imports its own library, since a process can have only some of them.
"""

import sys
from pathlib import Path

import numpy as np


def no_device():
    def stage(image):
        return image * 2

    return stage


def opencl():
    import pyopencl.array as cl_array

    from devices import OpenCL

    device = OpenCL.shared()

    def stage(image):
        result = cl_array.to_device(device.queue, image)
        device.fast()
        return result.get()

    return stage


def cupy():
    from cuda_device import cupy, pause

    def stage(image):
        result = cupy.asarray(image)
        pause(1)
        return result.get()

    return stage


def torch(device=None, wrap=lambda function: function):
    import torch

    from torch_device import DEVICE

    compute = wrap(torch.sin)

    def stage(image):
        result = compute(torch.from_numpy(image).to(device or DEVICE))
        return result.cpu()

    return stage


def torch_on_the_cpu():
    return torch("cpu")


def torch_compiled():
    import torch as library

    return torch(wrap=lambda op: library.compile(lambda tensor: op(tensor), backend="eager"))


def halide(is_callable=False):
    import halide as hl

    from halide_pipelines import OPENCL, heavy, on_gpu, x, y

    source, output = hl.ImageParam(hl.Float(32), 2, "image"), hl.Func("result")
    output[x, y] = heavy(source[x, y], 2000)
    on_gpu(output)
    compiled = is_callable and output.compile_to_callable([source], OPENCL)

    def stage(image):
        if compiled:
            result = np.empty_like(image)
            return compiled(image, result)
        source.set(hl.Buffer(image))
        return output.realize(list(image.shape), OPENCL)

    return stage


def halide_callable():
    return halide(is_callable=True)


def halide_report():
    from pytest_halprof.backends.halide import runtime

    runtime.version = lambda: "99.0.0"
    runtime.open_runtime.cache_clear()
    return halide()


def halide_program():
    report = Path(__file__).parent.parent / "data/halide/21-program.txt"
    return [sys.executable, "-S", "-c", f"print(open({str(report)!r}).read())"]
