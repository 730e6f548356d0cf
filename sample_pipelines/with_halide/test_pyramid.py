import numpy as np
import pytest

from .pyramid import PyramidBlend


@pytest.mark.halprof_budget(to_device="*", max_count=1)
@pytest.mark.halprof_budget(to_host="*", max_count=1)
def test_pyramid_blend(halprof, target):
    dark, light = np.random.default_rng(0).random((2, 256, 256), np.float32) / 10
    light += 0.9
    left = np.tile(np.arange(256) < 128, (256, 1)).astype(np.float32)

    blended = halprof(PyramidBlend(target), dark, light, left)

    np.testing.assert_allclose(blended[:, :90], dark[:, :90], atol=1e-5)
    np.testing.assert_allclose(blended[:, -90:], light[:, -90:], atol=1e-5)
    assert np.abs(np.diff(blended.mean(axis=0))).max() < 0.2
