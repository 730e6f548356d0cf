"""The GPU interfaces that Halide has."""

from typing import Any, NamedTuple

import halide as hl


class Api(NamedTuple):
    feature: str
    interfaces: tuple[str, ...]
    """Each is `halide_<name>_device_interface` in the runtime."""

    @property
    def target(self) -> Any:
        return hl.get_host_target().with_feature(getattr(hl.TargetFeature, self.feature))

    def is_in(self, target: Any) -> bool:
        feature = getattr(hl.TargetFeature, self.feature, None)
        return feature is not None and bool(target.has_feature(feature))


# In the order in which Halide chooses among a target's.
APIS = (
    Api("Metal", ("metal",)),
    Api("OpenCL", ("opencl", "opencl_image")),
    Api("CUDA", ("cuda",)),
    Api("D3D12Compute", ("d3d12compute",)),
    Api("Vulkan", ("vulkan",)),
    Api("WebGPU", ("webgpu",)),
)
INTERFACES = tuple((api, name) for api in APIS for name in api.interfaces)
