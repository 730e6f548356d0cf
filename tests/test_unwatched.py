"""Calls whose work we do not see: another GPU library's, or work that has not been done yet."""

import importlib
import itertools
import sys
import threading
import types
from collections import namedtuple
from concurrent.futures import Future
from multiprocessing.pool import ThreadPool

import pytest

from profiling import measure
from projects import failure, passes

HOST_ONLY = "{marker}\ndef test_it({fixture}):\n    {fixture}(lambda: spend(1))"
COPIES_ONLY = "--halprof-strict", "--halprof-copies-only"


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Makes a small library of that name, outside the project."""
    folder, before = tmp_path_factory.mktemp("site-packages"), set(sys.modules)

    def make(name):
        package = folder.joinpath(*name.split("."))
        package.mkdir(parents=True)
        (folder / name.partition(".")[0] / "__init__.py").touch()
        (package / "__init__.py").write_text("def run(): pass\nclass Compiled(dict): pass")
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module(name)

    yield make
    for name in set(sys.modules) - before:
        if str(folder) in repr(sys.modules[name]):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("pycuda", "PyCUDA"),
        ("numba.cuda", "Numba's CUDA"),
        ("warp", "Warp"),
        ("wgpu", "wgpu"),
        ("triton.runtime", "Triton"),
        ("tensorflow", "TensorFlow"),
        ("pyclesperanto", "pyclesperanto"),
    ],
)
def test_a_gpu_library_that_is_not_watched_is_named(install, monkeypatch, module, name):
    for known in [known for known in sys.modules if known.startswith(module.partition(".")[0])]:
        monkeypatch.delitem(sys.modules, known)  # PyTorch's CUDA build brings the real Triton.
    library = install(module)
    (warning,) = measure(lambda: library.run()).warnings
    assert warning.startswith(f"The call uses {name}, which pytest-halprof does not watch.")
    assert not measure(lambda: None).warnings


def test_so_is_one_that_runs_no_python_code(install):
    compiled = install("pycuda").Compiled()
    assert measure(lambda: compiled.get(1)).unwatched == ("PyCUDA",)
    assert measure(len, compiled).unwatched == ("PyCUDA",)


def test_numba_on_the_cpu_and_a_library_that_is_only_imported_are_not(install):
    assert not measure(install("numba.core").run).unwatched
    install("wgpu")
    del sys.modules["wgpu"]
    assert not measure(importlib.import_module, "wgpu", rounds=1, warmup=0).unwatched


def test_nor_is_a_stub(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", pycuda := types.ModuleType("pycuda"))
    assert not measure(lambda: pycuda).unwatched


def test_nor_is_the_projects_own_warp_or_what_the_test_uses_outside_the_call(scripted, install):
    install("pycuda")
    scripted.write("def image(): pass", "warp.py")
    scripted.pipeline(extra="import warp; warp.image()", before="import pycuda; pycuda.run()")
    assert scripted.results()["tests"][0]["unwatched"] == []


def test_a_call_of_only_such_a_library_is_empty(scripted, install):
    install("pyclesperanto")
    scripted.write("import pyclesperanto as cle\ndef test_it(halprof): halprof(lambda: cle.run())")
    assert "warning: No device work was seen" in passes(scripted.update())
    for flags in (COPIES_ONLY, COPIES_ONLY[:1]):
        message = failure(scripted.check(*flags))
        assert message.startswith("Nothing was profiled on a device. It uses pyclesperanto.")


def test_beside_a_back_end_it_lets_no_budget_be_met_at_zero(scripted, install):
    install("pycuda")
    budget = "halprof.budget(to_host='*', within='stage', max_count=0)"
    scripted.pipeline(before=budget, extra="import pycuda; pycuda.run()")
    assert "cannot be checked. The call uses" in failure(scripted.check())


@pytest.mark.parametrize(
    ("marker", "flags"),
    [
        ("", COPIES_ONLY),
        ("", ("--halprof-strict", "--halprof-fail-on=copies")),
        ("@pytest.mark.halprof(rounds=1, warmup_rounds=0)", ("--halprof-strict",)),
    ],
)
def test_no_device_work_is_empty_where_only_copies_are_gated(
    scripted, halprof_command, marker, flags
):
    scripted.write(HOST_ONLY.format(marker=marker, fixture="halprof"))
    scripted.update()
    assert "halprof(host_only=True)" in failure(scripted.check(*flags))
    scripted.results(*(flag for flag in flags if flag != "--halprof-strict"))
    compare = "compare", ".halprof", "results.json", "--fail-on=copies,empty"
    assert halprof_command(*compare)[0] == 1
    marker += "\n@pytest.mark.halprof(host_only=True)"
    scripted.write(HOST_ONLY.format(marker=marker, fixture="halprof"))
    assert "warning:" not in passes(scripted.check(*flags, "--halprof-json=results.json"))
    assert halprof_command(*compare)[0] == 0


def test_where_times_are_gated_host_code_is_not_empty(scripted):
    scripted.write(HOST_ONLY.format(marker="", fixture="halprof"))
    scripted.update()
    assert "warning:" not in passes(scripted.check("--halprof-strict"))


@pytest.mark.with_all_plugins
def test_a_test_with_only_the_benchmark_fixture_gets_a_warning(scripted):
    scripted.write(HOST_ONLY.format(marker="", fixture="benchmark"))
    scripted.update("--benchmark-disable")
    output = passes(scripted.check(*COPIES_ONLY, "--benchmark-disable"))
    assert "warning: No device work was seen" in output


async def numbers():
    yield 1


def started():
    next(generator := (number for number in range(2)))
    return generator


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: map(abs, [1]), "a map"),
        (lambda: filter(None, [1]), "a filter"),
        (lambda: enumerate([1]), "an enumerate"),
        (lambda: itertools.starmap(abs, [(1,)]), "a starmap"),
        (lambda: (1, zip([1], strict=True)), "a zip"),
        (lambda: {"later": Future()}, "a Future"),
        (numbers.__call__, "an async_generator"),
        (started, "a generator"),
        (lambda: namedtuple("Pair", "a b")(1, iter(int, 1)), "a callable_iterator"),
    ],
)
def test_a_lazy_result_is_named(call, name):
    (warning,) = measure(lambda: call()).warnings
    assert warning.startswith(f"The callable returned {name}, whose work is not measured.")


def test_so_is_what_a_pool_has_yet_to_give():
    with ThreadPool(1) as pool:
        pool.apply_async((gate := threading.Event()).wait)
        profiles = [measure(method, abs, [1]) for method in (pool.imap, pool.map_async)]
        gate.set()
    assert [p.warnings[0].split()[4] for p in profiles] == ["IMapIterator,", "MapResult,"]


def test_a_result_whose_work_is_done_is_not():
    (done := Future()).set_result(1)
    assert not measure(lambda: (done, iter([1]), range(2), list(map(abs, [1])))).warnings
