"""The changes that PyTorch needs, made once it has been imported."""

import ctypes
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from pytest_halprof.virtual_gpu import graphs, runtime
from pytest_halprof.virtual_gpu.torch.kernels import kernel_for

_COMPUTE_NOTHING = frozenset(
    """empty empty_strided resize_ set_ record_stream is_set_to is_pinned _pin_memory
    _local_scalar_dense _fused_sdp_choice _efficientzerotensor _use_cudnn_ctc_loss
    _use_miopen_ctc_loss""".split()  # noqa: SIM905
)
_LAUNCH_WITH_NO_CUDA_ENTRY = frozenset(
    {
        "copy_",
        "convolution",
        "convolution_backward",
        "ldexp.Tensor",
        "ldexp_",
        "ldexp.out",
        "mode.values",
        "conj_physical_",
    }
)

_libraries: list[Any] = []
"""An override ends when its library is collected."""


def adapt_torch() -> None:
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    runtime.settings().version = 1000 * major + 10 * minor
    with suppress(OSError):  # It would be loaded within an op, too late for the next line.
        ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cuda_linalg.so"), os.RTLD_LAZY)
    runtime.library().virtual_gpu_replace_libraries()
    torch.cuda._device_count_nvml = lambda: -1  # It would count a real machine's GPUs.
    _switch_off_cudnn()
    _pass_on_errors_of_replays()
    _let_the_profiler_start()
    # TorchScript's fusers would compile kernels of their own.
    torch._C._jit_override_can_fuse_on_gpu(False)
    torch._C._jit_set_texpr_fuser_enabled(False)
    _override("aten")
    _clone_at_once()


def adapt_torchvision() -> None:
    _override("torchvision")


def _override(namespace: str) -> None:
    library = torch.library.Library(namespace, "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings(action="ignore"):
        for op in _cuda_ops(namespace):
            library.impl(op, kernel_for(op), "CUDA", with_keyset=True)


def _cuda_ops(namespace: str) -> Iterator[Any]:
    for qualified in torch._C._dispatch_get_all_op_names():
        home, _, full_name = qualified.partition("::")
        name, _, overload = full_name.partition(".")
        if home != namespace or name in _COMPUTE_NOTHING:
            continue
        has_entry = torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "CUDA")
        if has_entry or (full_name in _LAUNCH_WITH_NO_CUDA_ENTRY and not _is_decomposed(qualified)):
            op = getattr(getattr(getattr(torch.ops, home), name), overload or "default")
            if not op.is_view:
                yield op


def _is_decomposed(name: str) -> bool:
    """Then an entry of ours would take its gradient away."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"))


def _switch_off_cudnn() -> None:
    """For good: it plans its work by asking the hardware."""
    for setter in ("_set_cudnn_enabled", "_set_sdp_use_cudnn"):
        getattr(torch._C, setter)(False)
        setattr(torch._C, setter, lambda is_enabled: None)
    vars(type(torch.backends.cudnn))["enabled"].setter = torch._C._set_cudnn_enabled
    attention = vars(import_module("torch.nn.attention"))
    kinds, real = attention["SDPBackend"], attention["_sdpa_kernel"]

    def choose(backends: Any, *args: Any, **kwargs: Any) -> Any:
        backends = list(backends)
        in_its_place = [kinds.EFFICIENT_ATTENTION] * (backends == [kinds.CUDNN_ATTENTION])
        return real(in_its_place or backends, *args, **kwargs)

    attention["_sdpa_kernel"] = choose


def _let_the_profiler_start() -> None:
    """CUPTI cannot, so only the host is recorded. Its attempt must not fail the next op."""
    profiler = vars(import_module("torch.autograd.profiler"))
    real = profiler["_prepare_profiler"]
    profiler["_prepare_profiler"] = runtime.starting_another_runtime()(real)


def _clone_at_once() -> None:
    """A copy on write would be made within an op, where copies have no effect."""
    real = torch.library.get_kernel("aten::_lazy_clone", "CUDA").call_boxed

    def lazy_clone(keys: Any, tensor: Any) -> Any:
        (clone := real(keys, tensor)).data_ptr()
        return clone

    _libraries[0].impl("_lazy_clone", lazy_clone, "CUDA", with_keyset=True)


def _pass_on_errors_of_replays() -> None:
    @wraps(real := torch.cuda.CUDAGraph.replay)
    def replay(self: Any) -> None:
        try:
            real(self)
        finally:
            graphs.raise_if_a_task_failed()

    torch.cuda.CUDAGraph.replay = replay
