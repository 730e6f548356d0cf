"""Inductor and Triton, whose kernels exist only for a GPU."""

import sys
from functools import wraps
from typing import Any, NoReturn

import torch

from pytest_halprof.virtual_gpu.refusals import refuse


def bypass_inductor() -> None:
    """Dynamo and AOTAutograd still make their graphs, whose ops then run one by one.

    Those for the CPU too: wherever it finds CUDA, Inductor asks Triton for the driver.
    """
    module = vars(sys.modules["torch._inductor.compile_fx"])

    @wraps(module["compile_fx"])
    def compile_fx(graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    module["compile_fx"] = compile_fx


def refuse_triton() -> None:
    def run(kernel: Any, *args: Any, **kwargs: Any) -> NoReturn:
        while hasattr(kernel, "fn"):
            kernel = kernel.fn
        raise refuse(f"the Triton kernel {kernel.__name__}")

    sys.modules["triton.runtime.jit"].JITFunction.run = run
    sys.modules["triton.runtime.autotuner"].Autotuner.run = run
