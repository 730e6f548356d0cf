import numpy as np
import pytest

pytest.importorskip("cupy", reason="needs CuPy and an NVIDIA GPU")

from .kmeans import kmeans


def test_kmeans(halprof):
    corners = np.array([[0, 0], [0, 10], [10, 0], [10, 10]], np.float32)
    clusters = corners[:, None] + np.random.default_rng(0).random((4, 100, 2), np.float32)
    halprof.budget(to_device="*", max_count=2)

    centres = halprof(kmeans, clusters.reshape(-1, 2), corners + 3, steps=5)

    np.testing.assert_allclose(centres, clusters.mean(axis=1), atol=1e-4)
