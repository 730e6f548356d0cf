"""Time lands on the func that caused it, and JAX runs as it does without us."""

import itertools
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.interpreters import pxla

from profiling import count, measure, slot

DEVICES = jax.local_devices()[:2]
SIDE = 700 if DEVICES[0].platform == "cpu" else 8192
MATRIX, SMALL = jnp.full((SIDE, SIDE), 1 / SIDE), jnp.ones(4)
STACK = jnp.stack([MATRIX] * len(DEVICES))
MESH = jax.sharding.Mesh(DEVICES, "rows")


@jax.jit
def powers(matrix):
    for _ in range(6):
        matrix = jnp.tanh(matrix @ matrix)
    return matrix.sum()


def scanned(total, matrix):
    return total + powers(matrix), None


BY_ROWS = {"mesh": MESH, "in_specs": jax.P("rows"), "out_specs": jax.P("rows")}
PMAPPED, SHARD_MAPPED = jax.pmap(powers), jax.jit(jax.shard_map(jax.vmap(powers), **BY_ROWS))
HEAVY = {
    "jit": lambda: powers(MATRIX),
    "grad": lambda: jax.grad(powers)(MATRIX),
    "vmap": lambda: jax.vmap(powers)(STACK),
    "scan": lambda: jax.lax.scan(scanned, SMALL[0], STACK),
    "pmap": lambda: PMAPPED(STACK),
    "shard_map": lambda: SHARD_MAPPED(STACK),
}


@pytest.mark.parametrize("transform", HEAVY)
def test_slow_fast_read(transform):
    def slow():
        HEAVY[transform]()  # Not even its result is kept.

    def fast():
        return SMALL + SMALL

    profile = measure(lambda: (slow(), np.asarray(fast())), rounds=3)
    heavy = slot(profile, "func", "slow")
    assert heavy.device_s > 5 * max(slot(profile, "func", "fast").time_s, profile.totals[1].time_s)
    longest = max((s for s in profile.slots if s.kind == "kernel"), key=lambda s: s.time_s)
    assert longest.func == "slow"
    assert transform not in ("jit", "grad", "vmap") or longest.name == "powers"
    assert profile.warnings == ()


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_the_wall_time_waits_for_results_that_were_dropped(device):
    matrix = jax.device_put(MATRIX, device)

    def pipeline():
        powers(matrix + powers(matrix))

    profile = measure(pipeline)
    assert profile.wall_s > slot(profile, "kernel", "powers").time_s / 5
    assert profile.reference.kernel_s


def test_wall_rounds_and_later_calls_take_the_fast_path(monkeypatch):
    in_python, real = [], pxla.ExecuteReplicated.__call__
    monkeypatch.setattr(
        pxla.ExecuteReplicated, "__call__", lambda *args: in_python.append(1) or real(*args)
    )
    double, slow_calls = jax.jit(lambda values: 2 * values), []

    def pipeline():
        before = len(in_python)
        double(SMALL)
        slow_calls.append(len(in_python) - before)

    pipeline()
    measure(pipeline, rounds=3, warmup=1)
    pipeline()
    assert slow_calls == [1, *[1] * 4, *[0] * 3, 0]


def test_nothing_is_traced_or_compiled_again_and_results_are_the_same():
    traces = []

    @jax.jit
    def noisy(key, values):
        traces.append(1)
        return jax.random.normal(key, values.shape) + values

    def pipeline():
        return np.asarray(noisy(jax.random.key(0), np.ones(8))).tobytes()

    results = [pipeline()]
    profile = measure(lambda: results.append(pipeline()))
    assert (len(set(results)), traces) == (1, [1])
    assert (profile.counts["compiles"], profile.counts["first_compiles"]) == (0, 0)
    assert not jax.config.jax_explain_cache_misses


def test_donation_is_respected():
    step, deleted = jax.jit(lambda state: state + 1, donate_argnums=0), []

    def pipeline():
        state = SMALL + SMALL
        step(state)
        deleted.append(state.is_deleted())

    measure(pipeline)
    assert all(deleted)


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_the_reason_for_a_retrace_is_logged_only_if_the_user_asks(caplog, is_asked_for):
    jax.config.update("jax_explain_cache_misses", is_asked_for)
    try:
        profile = count(lambda: jax.jit(lambda values: values + 1)(SMALL))
    finally:
        jax.config.update("jax_explain_cache_misses", False)
    (reason,) = profile.warnings
    assert "being re-defined repeatedly" in reason
    assert any(record.levelno >= logging.WARNING for record in caplog.records) == is_asked_for


def test_a_shape_that_varies_is_named_once():
    negate, lengths = jax.jit(lambda tokens: -tokens), itertools.count(1)
    (reason,) = count(lambda: negate(np.ones(next(lengths)))).warnings
    assert reason.endswith("different input types: * at tokens, now f32[2] and before f32[1]")


def test_the_users_transfer_guard_holds_and_does_not_stop_us():
    with jax.transfer_guard("disallow"):
        assert measure(jnp.sin, SMALL).warnings == ()
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device"):
            measure(jnp.sin, np.ones(4))


def test_the_users_guard_against_tracing_holds_and_stops_only_a_retrace():
    double, calls = jax.jit(lambda values: 2 * values), itertools.count()

    def step(values):
        with jax.no_tracing(next(calls) > 0):
            return jnp.sin(double(values))

    assert measure(step, SMALL).counts["launches"] == 2
    with pytest.raises(RuntimeError, match="'no_tracing' is set"):
        measure(step, jnp.ones(5))


def test_an_explanation_that_fails_does_not_fail_the_call():
    @jax.tree_util.register_pytree_node_class
    class Lookup:
        def __init__(self, values):
            self.values = values

        def tree_flatten(self):
            return (self.values,), table

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    table, lengths = np.arange(3), itertools.count(1)
    total = jax.jit(lambda lookup: lookup.values.sum())
    (reason,) = count(lambda: total(Lookup(np.ones(next(lengths))))).warnings
    assert "it cannot compare the two calls: The truth value of an array" in reason


@pytest.mark.parametrize("size", [4, 2**20], ids=["inline", "on XLA's thread"])
def test_a_callback_may_wait_for_a_thread_that_uses_jax(size):
    def on_host(values):
        return pool.submit(lambda: np.asarray(jax.device_put(np.ones(size, np.float32)))).result(30)

    with ThreadPoolExecutor(1) as pool:
        program = jax.jit(lambda values: jax.pure_callback(on_host, values, jnp.sin(values)) + 1)
        ones = jnp.ones(size)
        assert measure(lambda: float(program(ones)[0]), rounds=2).errors == ()


def test_threads_are_counted_exactly():
    def reads():
        for _ in range(10):
            np.asarray(SMALL + SMALL)

    def pipeline():
        threads = [threading.Thread(target=reads) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    profile = measure(pipeline, rounds=2)
    assert [profile.count_series[name] for name in ("launches", "waits")] == [(30, 30)] * 2
