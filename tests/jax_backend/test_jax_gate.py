"""Unedited JAX code under pytest: what fails, and where it is blamed."""

import re

import pytest
from jax._src.lib import xla_client

from projects import copy_samples, failure, passes
from pytest_halprof.backend_api.contract import BackendContract
from pytest_halprof.backends.jax import hooks, self_check

COUNTS = "--halprof-counts-only"
HEADER = "import functools, itertools, jax, jax.numpy as jnp, numpy as np, pytest\n"
TRAINING = """
EPOCHS = itertools.count()

@functools.partial(jax.jit, static_argnames="epoch", donate_argnums=0)
def step(weights, batch, epoch):
    loss, gradient = jax.value_and_grad(lambda w: jnp.mean((batch @ w) ** 2))(weights)
    return weights - gradient / (epoch + 10), loss

def train(weights, batch):
    on_device = jax.device_put(batch)
    for _ in range(3):
        weights, loss = step(weights, on_device, epoch=0)
        last = loss
    return weights, last

def test_it(halprof):
    batch = np.ones((4, 256), np.float32)
    halprof.pedantic(train, setup=lambda: ((jnp.ones((256, 256)), batch), {}), rounds=3)
"""
JIT = '@functools.partial(jax.jit, static_argnames="epoch", donate_argnums=0)'
PLANTS = {
    "a read in the loop": ("= loss", "= float(loss)", "More copying to host", "last ="),
    "a retrace": ("epoch=0", "epoch=next(EPOCHS)", "More compiles", "= step("),
    "a lost jit": (JIT, "", "More launches", "return weights -"),
    "an upload in the loop": (
        "weights, on_device,",
        "weights, batch,",
        "More copying to device",
        "= step(",
    ),
    "a lost donation": (", donate_argnums=0", "", "More peak memory", "= step("),
}


@pytest.mark.parametrize("plant", PLANTS)
def test_a_regression_fails_on_a_count_and_names_its_line(project, plant):
    old, new, finding, line = PLANTS[plant]
    project.write(TRAINING, header=HEADER)
    passes(project.update(COUNTS))
    passes(project.check(COUNTS))
    project.write(TRAINING.replace(old, new), header=HEADER)
    text = failure(project.check(COUNTS))
    causes = text.partition(finding)[2].split("\nMore ")[0]
    assert project.line_of(line).partition(":")[2] in causes.partition("test_it.py:")[2], text
    if plant == "a retrace":
        assert "step (test_it.py:5) was traced again" in causes
        assert "a static argument's new value" in causes


LINEN = """
import optax
from flax import linen
from flax.training.train_state import TrainState

@jax.jit
def train_step(state, images, labels):
    def loss_of(params):
        logits = state.apply_fn(params, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss

def epoch(state, batches):
    for images, labels in batches:
        state, loss = train_step(state, images, labels)
        pass
    return float(loss)

def test_it(halprof):
    model = linen.Sequential([linen.Dense(16), linen.relu, linen.LayerNorm(), linen.Dense(10)])
    batches = [(np.ones((8, 12), np.float32), np.arange(8))] * 3
    params = model.init(jax.random.key(0), batches[0][0])
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adamw(0.01))
    halprof.budget(kernel="train_step", max_count=3)
    halprof.budget(max_compiles=0, max_kept_bytes=0)
    assert halprof(epoch, state, batches) < epoch(state, batches[:1])
"""
NNX = """
import optax
from flax import nnx

class Classifier(nnx.Module):
    def __init__(self, rngs):
        self.conv, self.norm = nnx.Conv(1, 4, (3, 3), rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        self.drop, self.head = nnx.Dropout(0.1, rngs=rngs), nnx.Linear(4, 10, rngs=rngs)

    def __call__(self, images):
        return self.head(self.drop(nnx.relu(self.norm(self.conv(images)))).mean((1, 2)))

@nnx.jit
def train_step(model, optimizer, metrics, images, labels):
    def loss_of(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    metrics.update(values=loss)

def epoch(model, optimizer, metrics, batches):
    for images, labels in batches:
        train_step(model, optimizer, metrics, images, labels)
        pass
    return float(metrics.compute())

def test_it(halprof):
    model, metrics = Classifier(nnx.Rngs(0)), nnx.metrics.Average()
    optimizer = nnx.Optimizer(model, optax.adamw(0.01), wrt=nnx.Param)
    batches = [(np.ones((8, 12, 12, 1), np.float32), np.arange(8))] * 3
    untrained = epoch(model, optimizer, metrics, batches)
    halprof.budget(kernel="train_step", max_count=3)
    halprof.budget(max_compiles=0, max_kept_bytes=0)
    assert halprof(epoch, model, optimizer, metrics, batches) < untrained
"""


@pytest.mark.parametrize(("api", "loss"), [("linen", "loss"), ("nnx", "metrics.compute()")])
def test_flax_and_optax(project, api, loss):
    source = {"linen": LINEN, "nnx": NNX}[api]
    pytest.importorskip(f"flax.{api}", exc_type=ImportError)  # NNX lags behind the newest JAX.
    pytest.importorskip("optax")
    project.write(source, header=HEADER)
    passes(project.update(COUNTS))
    passes(project.check(COUNTS))
    project.write(source.replace("pass\n", f"print({loss})\n"), header=HEADER)
    text = failure(project.check(COUNTS))
    assert re.search("More waits than the baseline: [34], against 1", text)
    assert project.line_of("print(") in text


def test_a_suite_with_no_fixture_that_configures_jax_after_importing_it(project):
    source = """
        def test_it():
            import jax, numpy as np
            if jax.config.jax_num_cpu_devices != 3:
                jax.config.update("jax_num_cpu_devices", 3)
            assert jax.device_count("cpu") == 3
            for _ in range({}):
                np.asarray(jax.numpy.ones(2))
        """
    project.write(source.format(1), header="")
    passes(project.spawn("--halprof-all", "--halprof-update"))
    project.write(source.format(2), header="")
    assert (
        "More waits than the baseline: 2, against 1" in project.spawn("--halprof-all").stdout.str()
    )


def test_the_sample_meets_its_committed_baseline(project, pytestconfig, monkeypatch):
    copy_samples(pytestconfig.rootpath, project.root)
    (project.root / "conftest.py").unlink()
    passes(project.spawn("--halprof", COUNTS, "--halprof-strict", "sample_pipelines/with_jax"))
    monkeypatch.setenv("LOG_EVERY_STEP", "1")
    result = project.spawn("--halprof", COUNTS, "sample_pipelines/with_jax")
    assert (result.ret, "More waits" in result.stdout.str()) == (1, True)


FIRST_USES = {
    "a launch under vmap": "jax.vmap(jnp.sin, axis_name='rows')",
    "a trace that starts the devices": "jax.jit(lambda x: layer(x / jax.device_count()))",
}


@pytest.mark.parametrize("use", FIRST_USES)
def test_our_own_programs_leave_no_trace_wherever_they_are_first_needed(project, use):
    source = f"""
        def layer(x): return jnp.tanh(x)
        def test_it(halprof):
            halprof.pedantic({FIRST_USES[use]}, (np.ones((2, 2)),), rounds=2, warmup_rounds=0)
        def test_afterwards():
            assert jax.live_arrays() == []
        """
    project.write(source, header=HEADER)
    passes(project.spawn("--halprof", "-Werror::DeprecationWarning"), 2)


ONLY_A_FAST_PATH = """
double, ones = jax.jit(lambda x: 2 * x), jnp.ones(2)
double(ones), double(ones)
def test_it(halprof): halprof(lambda: double(ones))
def test_without(halprof): halprof(sorted, [2, 1])
"""


@pytest.mark.parametrize("how", ["gone", "bypassed"])
def test_a_hook_that_has_moved_fails_the_tests_that_use_jax(project, monkeypatch, request, how):
    request.addfinalizer(self_check.why_blind.cache_clear)
    self_check.why_blind.cache_clear()
    others = tuple(hook for hook in hooks._FUNCTIONS if hook[0] != "put")
    moved = [("put", xla_client, "renamed")] * (how == "gone")
    monkeypatch.setattr(hooks, "_FUNCTIONS", (*others, *moved))
    project.write(ONLY_A_FAST_PATH, header=HEADER)
    result = project.check(COUNTS)
    result.assert_outcomes(passed=1, failed=1)
    assert "cannot be hooked: " in failure(result)
    assert ("renamed" if how == "gone" else "its to_device are miscounted") in failure(result)


class TestContract(BackendContract):
    backend = "jax"
