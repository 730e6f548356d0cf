"""Kernels that users write."""

from concurrent.futures import ThreadPoolExecutor

import cupy as cp
import numpy as np
import pytest
from cupyx import jit

from pytest_halprof.errors import VirtualGpuError
from pytest_halprof.virtual_gpu import refusals


def run(body, grid=(1,), block=(32,), size=32, shared_mem=0, options=(), before=""):
    source = f'{before}\nextern "C" __global__ void mine(int *x) {{ int t = threadIdx.x; {body} }}'
    x = cp.arange(size, dtype=np.int32)
    cp.RawKernel(source, "mine", options)(grid, block, (x,), shared_mem=shared_mem)
    return x.tolist()


def test_threads_meet_at_barriers_and_share_memory():
    body = """extern __shared__ int tile[];
        int own = threadIdx.y * blockDim.x + t, *part = x + 64 * blockIdx.y;
        tile[own] = part[own];
        int odd = __syncthreads_count(own & 1);
        part[own] = tile[63 - own] + odd;"""
    expected = np.arange(128).reshape(2, 64)[:, ::-1].ravel() + 32
    assert run(body, (1, 2), (8, 8), 128, shared_mem=256) == expected.tolist()


def test_warps_exchange_values_within_their_masks():
    body = """int sum = t;
        for (int by = 4; by; by /= 2) sum += __shfl_down_sync(~0u, sum, by, 8);
        sum = __shfl_sync(~0u, sum, 0, 8);
        x[t] = sum + (t < 4 ? __ballot_sync(0xf, t & 1) : __popc(__activemask()));"""
    assert run(body) == [28 + 0b1010] * 4 + [28 + 28] * 4 + [92 + 28] * 8 + [184] * 8 + [248] * 8


def test_templates_reductions_and_fused_kernels():
    source = "template <class T> __global__ void twice(T *x) { x[threadIdx.x] *= 2; }"
    x = cp.arange(3, dtype=np.float32)
    module = cp.RawModule(code=source, name_expressions=["twice<float>"])
    module.get_function("twice<float>")((1,), (3,), (x,))
    squares = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = a", "0", "squares")
    assert squares(x) == 20

    @cp.fuse()
    def total(x):
        return cp.sum(x + 1)

    assert total(x) == 9


def test_a_modules_kernels_share_its_variables():
    module = cp.RawModule(
        code="""__constant__ int step[1]; __device__ int total = 1;
        extern "C" __global__ void add() { atomicAdd(&total, step[0]); }
        extern "C" __global__ void get(int *x) { *x = total; }"""
    )
    cp.ndarray(1, np.int32, module.get_global("step"))[:] = 5
    module.get_function("add")((2,), (3,), ())
    module.get_function("get")((1,), (1,), (x := cp.zeros(1, np.int32),))
    assert x.item() == 31


@pytest.mark.parametrize(
    ("declaration", "variable"),
    [
        ("__device__ __align__(16) int c[4];", "c[0]"),
        ("__device__ int c{0};", "c"),
        ("namespace own { __device__ struct { int a; } c; }", "own::c.a"),
        ("__device__ int &c() { static int kept; return kept; }", "c()"),
    ],
)
def test_any_variable_is_shared_within_its_module_and_no_further(declaration, variable):
    code = f"""{declaration}
        extern "C" __global__ void add() {{ {variable} += 7; }}
        extern "C" __global__ void get(int *x) {{ *x = {variable}; }}"""
    for options in (), ("--std=c++17",):
        module = cp.RawModule(code=code, options=options)
        module.get_function("add")((1,), (1,), ())
        module.get_function("get")((1,), (1,), (x := cp.zeros(1, np.int32),))
        assert x.item() == 7


@pytest.mark.parametrize("header", ["", "#include <cupy/complex.cuh>"])
def test_cudas_macros_and_those_of_options_are_defined(header):
    body = """
        #if __CUDA_ARCH__ >= 600 && defined(__CUDACC__)
        x[0] = __CUDA_ARCH__ + ONE + N;
        #endif
    """
    assert run(body, options=("--define-macro", "ONE", "-D", "N=2"), before=header)[0] == 803


def test_declarations_and_intrinsics_as_people_write_them():
    body = """static __shared__ int a; __shared__ alignas(16) int b[1];
        __shared__ extern int pairs[][2];
        if (t < 2) pairs[t][1] = __activemask(); else pairs[t][1] = __activemask();
        __syncthreads();
        x[0] = pairs[0][1], x[1] = pairs[3][1];
        x[2] = __float2int_rn(3e9f), x[3] = __mul24(0x1000001, int64_t(CUDART_PI_F));"""
    before = "#include <math_constants.h>\ntypedef long long int64_t;"
    assert run(body, block=(4,), size=4, shared_mem=32, before=before) == [3, 12, 2**31 - 1, 3]


@pytest.mark.filterwarnings("ignore:cupyx.jit")
def test_kernels_written_in_python():
    @jit.rawkernel()
    def twice(x):
        x[jit.threadIdx.x] *= 2

    twice[1, 3](x := cp.arange(3))
    assert cp.vectorize(lambda a: a + 1)(x).tolist() == [1, 3, 5]


def test_a_changed_header_is_compiled_again(tmp_path):
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        cp.clear_memo()
        options = (f"-I{tmp_path}",)
        assert run("x[t] = VALUE;", options=options, before='#include "value.h"')[0] == value


def test_half_precision_rounds_as_numpy_does():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    every = np.sort(every[np.isfinite(every)]).astype(np.float32)
    values = np.concatenate([every, (every[1:] + every[:-1]) / 2, [65519, 65520, np.inf, np.nan]])
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(
        cp.asarray(values, np.float32).astype("f2").astype("f4").get(), expected
    )


def test_threads_of_the_host_launch_at_once():
    def work(number):
        with cp.cuda.Stream():
            return sum(int(cp.full(3000, number).sum()) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [60_000 * number for number in range(8)]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('asm("mov.u32 %0, %%smid;" : "=r"(x[t]));', "the C\\+\\+ compiler says"),
        ("x[t] = tex1Dfetch<int>(0, t);", "tex1Dfetch"),
        (
            "__shared__ volatile int s[33]; s[t] = t; __threadfence(); x[t] = s[t + 1];",
            "Add __syncwarp",
        ),
        ("cooperative_groups::this_grid().sync();", "its blocks wait for each other"),
        ("if (t) __syncwarp(); else __syncthreads();", "wait at different barriers"),
    ],
)
def test_what_cannot_be_emulated_is_refused_by_name(body, reason):
    refusals.take()
    with pytest.raises(VirtualGpuError, match=f"(?s)cannot run the kernel mine: .*{reason}"):
        run(body, grid=(2,), before="#include <cooperative_groups.h>")
    assert refusals.take() == ["the kernel mine"]
    assert cp.arange(600).sum() == 179_700


@pytest.mark.parametrize("barrier", ["", "__syncthreads();"])
@pytest.mark.parametrize(
    ("body", "error"), [("x[1L << 50] = 1;", "IllegalAddress"), ("assert(t < 5);", "LaunchFailure")]
)
def test_a_kernels_crash_is_an_error_of_cuda(barrier, body, error):
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError, match=error):
        run(barrier + body)
    assert cp.arange(600).sum() == 179_700


def test_a_block_that_no_gpu_takes_is_an_error():
    with pytest.raises(cp.cuda.driver.CUDADriverError, match="invalid argument"):
        run("", block=(2048,))


@pytest.mark.parametrize(
    ("variable", "remedy"), [("CXX", r"Install g\+\+"), ("XDG_CACHE_HOME", "Set XDG_CACHE_HOME")]
)
def test_a_missing_compiler_or_cache_is_explained(monkeypatch, variable, remedy):
    monkeypatch.setenv(variable, "/dev/null/missing")
    with pytest.raises(VirtualGpuError, match=remedy):
        run(f"/* This is never built: {variable} */")
