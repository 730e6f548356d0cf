"""What the hooks make of real pipelines."""

import time
from functools import partial
from itertools import pairwise

import halide as hl
import numpy as np
import pytest

from halide_pipelines import (
    BYTES,
    HOST,
    OPENCL,
    SIDE,
    SIZE,
    Chain,
    empty,
    heavy,
    on_gpu,
    profiled,
    x,
    y,
)
from profiling import copies, measure, paths, slot
from projects import failure, passes
from pytest_halprof.profiler.naming.buffers import ExplicitNames
from pytest_halprof.reports.advice import advice

ROUND_TRIP = [("to_device", "C", 1, BYTES), ("to_host", "B", 1, BYTES)]
measure = partial(measure, calibrates=False)


def seconds(profile, name):
    return slot(profile, "func", name).time_s


def test_a_func_holds_its_own_time_and_a_round_trip_is_two_exact_copies(chain, gpu):
    def pipeline(output):
        chain.output.realize(output, gpu)

    chain.buffer.device_free()
    chain.buffer.set_host_dirty(True)
    try:
        profile = measure(pipeline, empty())
    finally:
        chain.buffer.device_free()
        chain.buffer.set_host_dirty(True)

    assert copies(profile) == ROUND_TRIP
    assert [p for p in paths(profile) if p.count("/")][:4] == [f"pipeline/{n}" for n in "ABCD"]
    others = [s.time_s for s in profile.slots if s.name not in ("A", "pipeline")]
    assert seconds(profile, "A") > 5 * max(others)
    assert seconds(profile, "pipeline") >= seconds(profile, "A")
    assert slot(profile, "func", "A").sampling_error_s is None
    assert slot(profile, "func", "A").device_s > 0.9 * seconds(profile, "A")
    assert profile.backends == ("halide",)
    assert "device" not in profile.devices[0].split()
    assert (profile.errors, profile.warnings) == ((), ())
    (round_trip,) = advice(profile)
    assert round_trip.startswith("B goes to the host")
    assert "with only the host stage C between" in round_trip


def test_one_func_on_the_cpu_fails_against_the_baseline_and_names_both_buffers(project, write):
    source = """
    def test_it(halprof):
        chain = Chain({gpu!r}, steps=1)
        assert chain.is_right(halprof(lambda: chain.output.realize(SIZE, OPENCL)))
    """
    write(source.format(gpu="ABCD"))
    passes(project.update("--halprof-copies-only"))
    passes(project.check("--halprof-copies-only", "--halprof-strict", "--halprof-fail-on=stale"))
    write(source.format(gpu="ABD"))
    message, line = failure(project.check("--halprof-copies-only")), project.line_of("realize")
    for name in "BC":
        assert f"  {name} in <lambda>: new, 1 copy of 64 KiB, at {line}" in message


def test_a_schedule_that_falls_back_to_the_cpu_has_vanished(project, write):
    source = "def test_it(halprof): halprof(Chain({!r}, steps=1).output.realize, SIZE, OPENCL)"
    write(source.format("ABCD"))
    passes(project.update("--halprof-copies-only"))
    write(source.format(""))
    assert "The baseline used halide" in failure(project.check("--halprof-copies-only"))


def test_explicit_and_implicit_copies(chain):
    def pipeline(result):
        chain.buffer.set_host_dirty(True)
        chain.output.realize(SIZE, OPENCL)
        staged = hl.Buffer(np.ones((2, 3), np.uint16))
        staged.copy_to_device(OPENCL)
        staged.copy_to_device(OPENCL)
        chain.output.realize(dst=result, target=OPENCL)
        result.copy_to_host()
        result.copy_to_host()

    assert copies(measure(pipeline, empty(), rounds=2)) == [
        ("to_device", "C", 2, 2 * BYTES),
        ("to_device", "input", 1, BYTES),
        ("to_device", "staged", 1, 12),
        ("to_host", "B", 2, 2 * BYTES),
        ("to_host", "D", 1, BYTES),
        ("to_host", "result", 1, BYTES),
    ]


def test_earlier_work_is_not_attributed_to_a_copy():
    slow, result = hl.Func("slow"), empty()
    slow[x, y] = heavy(hl.f32(x + y), 1000)
    on_gpu(slow).compile_jit(OPENCL)
    realize = slow.realize  # Bound before the hooks were set, so it is neither synced nor seen.

    def pipeline():
        realize(result)
        result.copy_to_host()

    profile = measure(pipeline)
    assert seconds(profile, "pipeline") > 5 * slot(profile, "to_host", "result").time_s


def test_explicit_names_win_and_anonymous_buffers_take_their_variables():
    pixels, weights, names = *np.ones((2, *SIZE), np.float32), ExplicitNames()
    named, anonymous = hl.Buffer(weights, name="weights"), hl.Buffer(pixels)
    names.add(named, "mask")
    product = hl.Func("product")
    product[x, y] = anonymous[x, y] * named[x, y]
    on_gpu(product)

    def pipeline(photo, result):
        photo.set_host_dirty(True)
        named.set_host_dirty(True)
        query = hl.Buffer.make_bounds_query(hl.Float(32), SIZE)  # It has no memory to look at.
        product.realize(result, OPENCL)
        return query

    profile = measure(pipeline, anonymous, empty(), names=names, rounds=1)
    assert copies(profile) == [("to_device", "mask", 1, BYTES), ("to_device", "photo", 1, BYTES)]


def test_tuples_several_outputs_and_scheduled_copies():
    pair, fetched, total, half = hl.funcs("pair fetched total half")
    pair[x, y] = (hl.f32(x), hl.u8(y))
    total[x, y] = pair[x, y][0] + pair[x, y][1]
    staged, source = hl.funcs("staged source")
    source[x, y] = hl.u16(x + y)
    fetched[x, y] = source[x, y]
    staged[x, y] = fetched[x, y] + 1
    half[x, y] = staged[x, y] / 2
    for func in (pair, source, half):
        on_gpu(func)
    fetched.compute_root().copy_to_host()
    staged.compute_root()
    pipeline = hl.Pipeline([total, half])

    assert copies(measure(pipeline.realize, SIZE, OPENCL, rounds=1)) == [
        ("to_device", "staged", 1, 2 * SIDE**2),
        ("to_host", "fetched", 1, 2 * SIDE**2),
        ("to_host", "half", 1, 2 * SIDE**2),
        ("to_host", "pair", 2, 5 * SIDE**2),
    ]


def test_the_target_that_it_was_compiled_for_is_the_default(chain):
    pipeline = hl.Pipeline(chain.output)
    for owner in (chain.output, pipeline):
        owner.compile_jit(OPENCL)
        assert copies(measure(partial(owner.realize, empty()), rounds=1)) == ROUND_TRIP


def test_one_cold_call_sees_the_first_upload():
    chain = Chain("ABCD", steps=1)
    profile = measure(chain.output.realize, SIZE, OPENCL, rounds=1, warmup=0)
    assert copies(profile) == [("to_device", "input", 1, BYTES), ("to_host", "D", 1, BYTES)]
    assert chain.is_right(chain.output.realize(SIZE))


@pytest.mark.usefixtures("either_way")
def test_idle_time_is_not_attributed_to_the_first_cpu_func():
    first, second = hl.funcs("first second")
    first[x, y] = heavy(hl.f32(x + y), 15)
    second[x, y] = heavy(first[x, y], 400)
    first.compute_root()
    profile = measure(second.realize, empty(), HOST, setup=partial(time.sleep, 0.1), rounds=10)
    assert seconds(profile, "sum#2") > 5 * (seconds(profile, "first") + seconds(profile, "sum"))
    assert profile.backends == ()


def test_a_parallel_loop_is_attributed_to_its_func():
    rows, result = hl.funcs("rows result")
    rows[x, y] = hl.f32(0)
    rows[x, y] += hl.sqrt(hl.f32(x + y + hl.RDom([(0, 500)]).x))
    rows.compute_root().update().parallel(y)
    result[x, y] = rows[x, y] + 1

    def pipeline():
        result.realize(SIZE, HOST)

    profile = measure(pipeline)
    assert seconds(profile, "rows") > 5 * (seconds(profile, "pipeline") - seconds(profile, "rows"))


@pytest.mark.usefixtures("either_way")
def test_names_do_not_depend_on_what_was_built_before():
    def names():
        levels = [hl.Func(), hl.Func("level"), hl.Func("level"), hl.Func(), hl.Func("f7")]
        levels[0][x] = x
        for below, level in pairwise(levels):
            level[x] = below.compute_root()[x] + 1
        levels[1].in_().compute_root()
        profile = measure(levels[-1].realize, [10], HOST, rounds=1, warmup=0)
        return sorted((s.name, s.func_id) for s in profile.slots)

    first = names()
    expected = ["<f1>", "<f2>", "f7", "level", "level#2", "level_global_wrapper"]
    assert first == [(name, f"halide.f7:{name}") for name in expected]
    for _ in range(9):
        hl.Func("level")  # From one digit to two.
    assert names() == first


def test_a_new_schedule_inside_the_call_is_followed():
    inner, outer = hl.funcs("inner outer")
    inner[x] = x
    outer[x] = inner[x] + 1

    def pipeline():
        outer.realize([10], HOST)
        inner.compute_root()
        outer.vectorize(x, 2)
        outer.realize([10], HOST)

    profile = measure(pipeline, rounds=1, warmup=0)
    assert {s.name: s.count for s in profile.slots} == {"pipeline": 1, "outer": 2, "inner": 1}
    assert any("was compiled during a measured call" in text for text in profile.warnings)


def test_a_profiled_callable(chain):
    call = chain.output.compile_to_callable([chain.input], profiled(OPENCL))

    def pipeline(result):
        call(chain.pixels, result)

    result = np.zeros(SIZE, np.float32)
    profile = measure(pipeline, result)
    assert chain.is_right(result)
    assert copies(profile) == sorted(
        [*ROUND_TRIP, ("to_device", "input", 1, BYTES), ("to_host", "result", 1, BYTES)]
    )
    assert seconds(profile, "A") > 5 * seconds(profile, "B")
    assert any("the wall time includes its syncs" in text for text in profile.warnings)


@pytest.mark.usefixtures("either_way")
def test_a_generator_that_is_compiled_on_first_use_needs_no_profiling():
    @hl.generator(name=f"brighten_{time.monotonic_ns()}")
    class Brighten:
        image = hl.InputBuffer(hl.Float(32), 2)
        brighter = hl.OutputBuffer(hl.Float(32), 2)

        def generate(self):
            self.brighter[x, y] = self.image[x, y] * 2

    compiled, result = [], np.zeros(SIZE, np.float32)

    def pipeline():
        if not compiled:
            with hl.GeneratorContext(HOST):
                compiled.append(Brighten().compile_to_callable())
        compiled[0](np.ones(SIZE, np.float32), result)

    for _ in range(2):
        profile = measure(pipeline)
        assert paths(profile) == ["pipeline", "pipeline/brighter"]
        assert not profile.errors
        assert not any("wall time" in text for text in profile.warnings)
    assert result.min() == 2


@pytest.mark.usefixtures("either_way")
def test_a_callable_without_profiling_fails_with_the_remedy_unless_it_is_setup(project, write):
    source = """
    def test_it(halprof):
        chain = Chain("", steps=1)
        call = chain.output.compile_to_callable([chain.input], HOST)
        run = lambda: call(chain.pixels, empty())
        halprof.pedantic({}, rounds=1)
    """
    write(source.format("run"))
    passes(project.run())
    assert "target.with_feature(hl.TargetFeature.Profile)" in failure(project.update())
    assert not project.baseline.exists()
    write(source.format("lambda: None, setup=run"))
    passes(project.check())


def test_a_halide_func_takes_budgets_and_its_slowdown_is_blamed(project, write):
    source = """
    def test_it(halprof):
        halprof.budget(func="A", max_count=1, max_time="10s")
        halprof.budget(to_host="*", max_count=0)
        chain, result = Chain("ABCD", steps={}), empty()
        halprof.pedantic(chain.output.realize, (result, OPENCL), rounds=9)
    """
    write(source.format(100))
    passes(project.update())
    assert project.entries()[0]["machines"][0]["times"][0]["reference"]["kernel"]
    write(source.format(2000))
    assert failure(project.check()).startswith("func A is slower than the baseline")


@pytest.mark.parametrize(("gpu_funcs", "is_warned"), [("", True), ("ABD", False)])
def test_a_budget_that_leaves_out_an_inline_reduction_says_so(project, write, gpu_funcs, is_warned):
    write(f"""
    def test_it(halprof):
        halprof.budget(func="A", max_time="10s")
        halprof.pedantic(Chain({gpu_funcs!r}).output.realize, (SIZE, OPENCL), rounds=1)
    """)
    output = passes(project.check("--halprof-copies-only"))
    assert ("inline reductions apart, so this leaves out sum." in output) == is_warned


def test_a_pipeline_that_profiling_slows_gets_a_warning():
    func = hl.Func("slowed")
    is_profiled = hl.target_has_feature(hl.TargetFeature.Profile)
    func[x, y] = heavy(hl.f32(x + y), hl.select(is_profiled, 1000, 1))
    assert "inflates its Funcs' times" in measure(func.realize, SIZE, HOST).warnings[0]


def test_beside_pyopencl_on_one_device_nothing_is_counted_twice(chain, queue):
    import pyopencl.array as cl_array

    numbers = np.ones(4, np.float32)

    def with_halide():
        return chain.output.realize(empty(), OPENCL)

    def with_pyopencl():
        return (cl_array.to_device(queue, numbers) * 2).get()

    alone = [measure(stage) for stage in (with_halide, with_pyopencl)]
    mixed = measure(lambda: (with_halide(), with_pyopencl()))

    def counts(*profiles):
        slots = [s for profile in profiles for s in profile.slots if s.name != "<lambda>"]
        return sorted((s.kind, s.name, s.count, s.bytes) for s in slots)

    assert mixed.backends == ("halide", "opencl")
    assert counts(mixed) == counts(*alone)
    assert {("to_device", "numbers", 1, 16), *ROUND_TRIP} <= set(copies(mixed))
    assert seconds(mixed, "A") > 5 * seconds(mixed, "with_pyopencl")


def test_an_ordinary_callable_is_gated_on_its_copies(project, write):
    source = """
        chain = Chain("ABCD", 10)
        compiled = chain.output.compile_to_callable([chain.input], OPENCL)
        def test_it(halprof):
            halprof.budget({})
            pixels, result = np.ones(SIZE, "f4"), np.empty(SIZE, "f4")
            halprof(lambda: [compiled(pixels, result) for _ in range({})])
    """
    only = "--halprof-copies-only", "--halprof-strict"
    write(source.format("to_host='result', max_count=2", 1))
    passes(project.update(*only))
    totals = [copy for copy in project.entries()[0]["copies"] if copy["name"] == "<total>"]
    assert [(copy["count"], copy["bytes"]) for copy in totals] == [(1, BYTES)] * 2
    assert "compiled without profiling" in failure(project.check())
    write(source.format("to_host='result', max_count=2", 2))
    assert "More copying to host" in failure(project.check(*only))
    write(source.format("func='A', max_count=0", 1))
    assert "cannot be checked. A Halide Callable" in failure(project.check(*only))


@pytest.mark.parametrize("gpu", ["vulkan"], indirect=True)
def test_the_contract(project, gpu):
    """In a process of its own, since looking for devices leaves Halide's JIT fragile."""
    header = "from pytest_halprof.backend_api.contract import BackendContract\n"
    project.write("class TestHalide(BackendContract): backend = 'halide'", header=header)
    project.spawn().assert_outcomes(passed=4)
