import numpy as np

from ..opencl.blur import convolve_on_cpu
from .blur import Blur


def test_blur(halprof, target):
    image = np.random.default_rng(0).integers(256, size=(512, 512), dtype=np.uint8)
    halprof.budget(func="blur_h", max_time="2s")  # Loose enough for any machine.
    halprof.budget(to_device="image", max_count=1)
    halprof.budget(to_host="blur_v", max_count=1, max_bytes="1MiB")

    blurred = halprof(Blur(target), image)

    expected = convolve_on_cpu(convolve_on_cpu(image / 255, axis=1), axis=0)
    np.testing.assert_allclose(blurred, expected, atol=1e-5)
