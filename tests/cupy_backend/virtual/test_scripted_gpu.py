"""The scripted virtual GPU is fit to test with, and shows what no real GPU would."""

import os
import subprocess
import sys

import cupy as cp
import numpy as np
import pytest

from cuda_device import pause
from profiling import measure
from pytest_halprof.virtual_gpu import runtime


def test_kernels_agree_with_numpy():
    host = np.random.default_rng(0).random(3000, np.float32)
    x = cp.asarray(host)
    np.testing.assert_array_equal(x[x > 0.5].get(), host[host > 0.5])
    assert float(x.sum()) == pytest.approx(host.sum(), rel=1e-5)


def test_it_is_asynchronous():
    pause(500)
    assert not cp.cuda.get_current_stream().done
    cp.cuda.Device().synchronize()
    assert cp.cuda.get_current_stream().done


def test_the_profile_agrees_with_what_really_crossed():
    def pipeline():
        x = cp.asarray(np.arange(100, dtype=np.float32))
        return repr(x[[1, 2]]), float(x[x > 49].sum())

    before = runtime.log()
    profile = measure(pipeline, rounds=1, warmup=0)
    for total in profile.totals[:2]:
        names = f"copies_{total.kind}", f"bytes_{total.kind}"
        logged = tuple(runtime.log()[name] - before[name] for name in names)
        assert (total.count, total.bytes) == logged != (0, 0)


def test_a_kernel_that_fails_while_it_runs_raises_the_same_exception():
    kernel = cp.RawKernel('extern "C" __global__ void broken(int *x) { __trap(); }', "broken")

    def pipeline():
        data = cp.empty(1, cp.int32)
        kernel((1,), (1,), (data,))
        return data.get()

    with pytest.raises(cp.cuda.runtime.CUDARuntimeError) as plain:
        pipeline()
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError) as profiled:
        measure(pipeline)
    assert profiled.value.args == plain.value.args


def test_it_leaves_the_users_kernel_cache_alone(tmp_path, pytestconfig):
    script = "import scripted_gpu, cupy; assert cupy.ones(1).get() == 1"
    variables = {"HOME": tmp_path, "CUPY_CACHE_DIR": tmp_path / "cache"}
    variables["PYTHONPATH"] = pytestconfig.rootpath / "tests/support"
    environment = os.environ | {key: str(value) for key, value in variables.items()}
    environment.pop("CUPY_CACHE_IN_MEMORY")
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
