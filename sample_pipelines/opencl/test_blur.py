import numpy as np

from .blur import blur, build, convolve_on_cpu


def test_blur(halprof, queue):
    image = np.random.default_rng(0).random((1024, 1024), np.float32)
    halprof.budget(func="blur_h", max_time="2s")  # Loose enough for any machine.
    halprof.budget(to_device="image", max_count=1)
    halprof.budget(to_host="blurred", max_count=1, max_bytes="4MiB")

    blurred = halprof(blur, queue, build(queue.context), image)

    expected = convolve_on_cpu(convolve_on_cpu(image, axis=1), axis=0)
    np.testing.assert_allclose(blurred, expected, atol=1e-5)
