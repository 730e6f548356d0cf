"""Our counts, beside two sources that use none of our hooks: jax.profiler, and the guard's log."""

import copy
import pickle
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from profiling import budget, copies, count, slot

DEVICES = jax.local_devices()
IS_CPU = DEVICES[0].platform == "cpu"
MESH = jax.sharding.Mesh(DEVICES[:2], "rows")
BY_ROWS, EVERYWHERE = (jax.NamedSharding(MESH, spec) for spec in (jax.P("rows"), jax.P()))
HOST = np.arange(64, dtype=np.float32).reshape(8, 8)
X, KEY, SPREAD = jnp.asarray(HOST), jax.random.key(3), jax.device_put(HOST, BY_ROWS)


@jax.jit
def halve(values):
    return values / 2


@jax.jit
def norm(values):
    return jnp.linalg.norm(values)


@jax.jit
def blend(tree, weight=0.5):
    return tree["a"] * weight + tree["b"]


def accumulate(total, row):
    return total + row, total


def bump(number):
    return number + 1


def is_small(number):
    return number < 4


COMPILED = halve.lower(X).compile()
IN_PLACE = jax.jit(bump, donate_argnums=0)
PMAPPED = jax.pmap(bump, devices=DEVICES[:2])
SHARD_MAPPED = jax.jit(
    jax.shard_map(bump, mesh=MESH, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
)
COUNTER = jax.new_ref(jnp.zeros(()))
TICK = jax.jit(lambda: COUNTER.__setitem__(..., COUNTER[...] + 1))

ON_ONE_DEVICE = """
    halve(X); halve(HOST); halve(HOST.astype(np.float64)); halve(3.0); halve(np.int8(1))
    blend({"a": X, "b": HOST}); blend({"a": HOST, "b": HOST}, 2); COMPILED(X); COMPILED(HOST)
    IN_PLACE(halve(X)); IN_PLACE(HOST); X + X; X * 3; X @ X.T; -X; X[2]; X[1:3, ::2]
    X[:, [0, 1]]; X.at[0].set(1); X[X > 9]; X.reshape(-1); X.astype(jnp.bfloat16); X.sum(0)
    X.mean(); list(X); jnp.ones(5); jnp.arange(5); jnp.eye(3); jnp.linspace(0, 1, 4)
    jnp.array([[1.0], [2.0]]); jnp.asarray(HOST); jnp.array(X); jnp.concatenate([X, HOST])
    jnp.where(X > 1, X, 0); jnp.sort(X); jnp.einsum("ij,jk", X, X); jnp.linalg.solve(X, X)
    jnp.fft.rfft(X); jnp.unique(X); jax.nn.gelu(X); jax.nn.softmax(X); jax.grad(norm)(X)
    jax.value_and_grad(norm)(HOST); jax.jvp(halve, (X,), (X,)); jax.vmap(norm)(X)
    jax.vmap(jax.grad(norm))(X); jax.jacrev(halve)(X[0]); jax.checkpoint(norm)(X)
    jax.lax.scan(accumulate, X[0], X); jax.lax.while_loop(is_small, bump, 0)
    jax.lax.map(norm, X); jax.lax.cond(True, halve, bump, X); jax.random.split(KEY)
    jax.random.uniform(KEY, (3,)); jax.random.fold_in(KEY, 7); jax.random.key(1)
    jax.device_put(HOST); jax.device_put([1, 2.0, HOST]); jax.device_put(X)
    jax.tree.map(jnp.negative, [X, HOST]); copy.deepcopy(X); TICK(); COUNTER[...]
    jax.jit(lambda values: values + 1)(X); jax.eval_shape(halve, X)
    pickle.loads(pickle.dumps(X))
"""
ON_ALL_DEVICES = """
    halve(SPREAD); SPREAD + 1; SHARD_MAPPED(SPREAD); SHARD_MAPPED(HOST)
    PMAPPED(HOST[: MESH.size]); jax.device_put(HOST, BY_ROWS); jax.device_put(HOST, EVERYWHERE)
"""
READS = """
    np.asarray({}); np.array({}); np.abs({}); {}.tolist(); repr({}); print({}); f"{{{}}}"
    pickle.dumps({}); jax.device_get([{}]); {}.copy_to_host_async(); jax.copy_to_host_async({})
    int({}); bool({}); {}.item(); {}.tobytes()
    (np.asarray(y := {}), y.item(), jax.device_get(y))
"""


def idioms(text):
    return [idiom.strip() for line in text.strip().splitlines() for idiom in line.split("; ")]


def function_of(idiom):
    return eval(f"lambda: {idiom}", globals() | {"copy": copy, "pickle": pickle})


@pytest.fixture
def witnessed(capfd, tmp_path):
    def run(function):
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        capfd.readouterr()
        with jax.profiler.trace(tmp_path, profiler_options=options):
            with jax.transfer_guard("log_explicit"):
                function()
            jax.effects_barrier()
        log = capfd.readouterr().err
        planes = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb")))).planes
        events = [event.name for plane in planes for line in plane.lines for event in line.events]
        return {
            "launches": sum(name.endswith("::ExecutePrepare") for name in events),
            "copies_to_device": log.count("host-to-device transfer"),
            "copies_to_host": log.count("device-to-host transfer"),
        }

    return run


def ours(function, *names):
    profile = count(function)
    assert profile.errors == ()
    return {name: profile.counts[name] or 0 for name in names}


@pytest.mark.parametrize("idiom", idioms(ON_ONE_DEVICE))
def test_launches_and_uploads(witnessed, idiom):
    counts = ours(function_of(idiom), "launches", "copies_to_device")
    assert counts.items() <= witnessed(function_of(idiom)).items()


@pytest.mark.parametrize("idiom", idioms(ON_ALL_DEVICES))
def test_a_program_on_several_devices_is_one_launch(witnessed, idiom):
    counts = ours(function_of(idiom), "launches", "copies_to_device")
    counts["launches"] *= MESH.size
    assert counts.items() <= witnessed(function_of(idiom)).items()


@pytest.mark.parametrize("read", idioms(READS))
def test_a_read_is_one_copy(witnessed, read):
    """The CPU really copies only what it must unpack, so only that is in the guard's log."""
    packed, plain = (function_of(read.format(f"norm(X).astype({t!r})")) for t in ("int4", "int32"))
    assert ours(plain, "copies_to_host", "bytes_to_host") == {
        "copies_to_host": 1,
        "bytes_to_host": 4,
    }
    logged = witnessed(packed)["copies_to_host"]
    assert ours(packed, "copies_to_host") == {"copies_to_host": 1}
    assert logged == 1


@pytest.mark.parametrize(
    ("idiom", "waits"),
    [
        ("halve(X)", 0),
        ("halve(HOST).block_until_ready()", 1),
        ("jax.block_until_ready([halve(X), norm(X), KEY])", 2),
        ("(halve(X), jax.effects_barrier())", 1),
        ("(float(norm(X)), float(norm(X)))", 2),
        ("jax.device_get([norm(X), halve(X), halve(X)])", 1),
        ("halve(X).copy_to_host_async()", 0),
        ("np.asarray(halve(SPREAD))", 1),
    ],
)
def test_waits(idiom, waits):
    assert count(function_of(idiom)).counts["waits"] == waits


def test_copies_have_their_variables_names_and_the_devices_type():
    def pipeline(image, wide, batch):
        blurred = blend({"a": image, "b": halve(wide)}) + halve(batch["mask"])
        return np.asarray(blurred)

    profile = count(pipeline, HOST.copy(), HOST.astype(np.float64), {"mask": HOST.copy()})
    assert [row for row in copies(profile) if row[3] == 256] == [
        ("to_device", "batch['mask']", 1, 256),
        ("to_device", "image", 1, 256),
        ("to_device", "wide", 1, 256),
        ("to_host", "blurred", 1, 256),
    ]
    assert slot(profile, "kernel", "blend").func == "pipeline"


def test_offloading_to_the_host_is_copying():
    pinned = X.sharding.with_memory_kind("pinned_host")
    counts = count(lambda: jax.device_put(jax.device_put(X, pinned), X.sharding)).counts
    assert (counts["bytes_to_host"], counts["bytes_to_device"]) == (256, 256)


def test_a_program_that_offloads_lets_no_budget_on_copies_be_met_at_zero():
    pinned = X.sharding.with_memory_kind("pinned_host")
    offload = jax.jit(bump, out_shardings=pinned)
    reload = jax.jit(lambda values: jax.device_put(values, X.sharding) + 1)
    for profile in (count(offload, X), count(reload, offload(X))):
        for limit in ("max_copies_to_host", "max_copies_to_device"):
            assert budget(profile, **{limit: 0}).outcome == "unobservable"
    assert budget(count(halve, X), max_copies_to_host=0).outcome == "passed"


@pytest.mark.parametrize(
    ("read", "waits"), [(jax.device_get, 1), (lambda results: list(map(float, results)), 2)]
)
def test_a_worker_waits_for_copies_that_another_thread_started(read, waits):
    def pipeline():
        results = jax.copy_to_host_async([norm(X), norm(X)])
        worker = threading.Thread(target=read, args=(results,))
        worker.start()
        worker.join()

    counts = count(pipeline).counts
    assert (counts["copies_to_host"], counts["waits"]) == (2, waits)


def test_a_worker_threads_read_is_counted():
    def pipeline():
        worker = threading.Thread(target=float, args=(norm(X),))
        worker.start()
        worker.join()

    assert count(pipeline).counts["copies_to_host"] == 1


def test_a_callback_is_a_wait_and_lets_no_budget_on_copies_be_met_at_zero():
    logged = jax.jit(lambda values: jax.pure_callback(np.sin, values, values))
    profile = count(logged, X)
    assert (profile.counts["waits"], profile.counts["launches"]) == (1, 1)
    assert budget(profile, to_host="*", max_count=0).outcome == "unobservable"
    assert budget(profile, max_copies_to_host=0).outcome == "unobservable"


def memory(function, *args, **options):
    counts = count(function, *args, **options).counts
    return counts["peak_bytes"], counts["kept_bytes"]


def test_memory_is_that_of_the_live_arrays():
    kept, seen = [], []

    def pipeline():
        before = sum(array.nbytes for array in jax.live_arrays())
        first = halve(X)
        second = halve(first)
        kept.append(jax.device_put(norm(second), DEVICES[0]))
        seen.append(sum(array.nbytes for array in jax.live_arrays()) - before)

    assert memory(lambda: halve(halve(halve(X)))) == (512, 0)
    peak, leaked = memory(pipeline)
    assert (peak >= seen[-1] == 516, leaked) == (True, 4)


@pytest.mark.parametrize(
    ("idiom", "kept_bytes"),
    [
        ("jax.device_put(HOST)", 256),
        ("jax.device_put(HOST, DEVICES[0])", 256),
        ("jax.device_put(HOST, BY_ROWS)", 256),
        ("jax.device_put(HOST, EVERYWHERE)", 256 * MESH.size),
        ("jax.device_put(X, BY_ROWS)", 256),
        ("jax.device_put(X, may_alias=False)", 256),
        ("(halve(X).shape, jax.device_put(X, DEVICES[0]))", 0),
        ("jax.device_put(halve(X), DEVICES[0])", 256),
        ("jax.device_put(jax.random.split(KEY), EVERYWHERE)", 16 * MESH.size),
        ("jax.make_array_from_process_local_data(BY_ROWS, HOST)", 256),
        ("jax.new_ref(X)", 256),
        ("halve(X).addressable_data(0)", 256),
        ("halve(SPREAD).addressable_data(0)", 256 // MESH.size),
        ("halve(SPREAD).addressable_shards", 256),
        ("(y := halve(SPREAD), y.addressable_shards)", 256),
        ("(y := halve(X), y.addressable_data(0), y.delete())", 0),
        ("IN_PLACE(IN_PLACE(jax.device_put(HOST)))", 256),
        ("(y := halve(X), y.addressable_data(0), IN_PLACE(y).shape)", 0),
        ("PMAPPED(HOST[: MESH.size])", 32 * MESH.size),
    ],
)
def test_a_leak_is_seen_however_the_array_was_made(idiom, kept_bytes):
    kept, make = [], function_of(idiom)
    assert memory(lambda: kept.append(make()))[1] == kept_bytes


def test_what_holds_no_device_memory():
    history, deleted = [], []

    def pipeline():
        history.append(np.asarray(halve(X)))
        deleted.append(halve(X))
        deleted[-1].delete()

    assert memory(pipeline) == (256, 0)


def test_a_donated_input_lends_its_memory_to_the_result():
    def loop(step, state):
        for _ in range(3):
            state = step(state)

    peaks = [
        memory(loop, setup=lambda step=step: ((step, halve(X)), {}))[0]
        for step in (IN_PLACE, halve)
    ]
    assert peaks == [0, 512]


def test_xlas_temporaries_are_in_the_peak():
    gram, tall = jax.jit(lambda rows: jnp.tanh(rows @ rows.T) @ rows), jnp.ones((512, 2))
    temporaries = gram.lower(tall).compile().memory_analysis().temp_size_in_bytes
    assert temporaries >= 512 * 512 * 4
    assert memory(gram, tall) == (temporaries + tall.nbytes, 0)


def test_an_annotation_of_the_users_is_a_region():
    def pipeline():
        with jax.profiler.StepTraceAnnotation("train", step_num=1):
            halve(HOST)
        with jax.profiler.TraceAnnotation("log"):
            float(norm(X))

    regions = count(pipeline).regions
    assert {name: (of["launches"][0], of["waits"][0]) for name, of in regions.items()} == {
        "train": (1, 0),
        "log": (1, 1),
    }
