import numpy as np
import pytest

pytest.importorskip("cupy", reason="needs CuPy and an NVIDIA GPU")

from .blur import blur, convolve_on_cpu


def test_blur(halprof):
    image = np.random.default_rng(0).random((256, 256), np.float32)
    halprof.budget(func="blur_h", max_time="2s")  # Loose enough for any machine.
    halprof.budget(to_device="image", max_count=1)
    halprof.budget(to_host="blurred", max_count=1, max_bytes="256KiB")

    blurred = halprof(blur, image)

    expected = convolve_on_cpu(convolve_on_cpu(image, axis=1), axis=0)
    np.testing.assert_allclose(blurred, expected, atol=1e-5)
