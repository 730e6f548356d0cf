"""Tests that every back end must pass. Subclass `BackendContract` in a test module of your own."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

from pytest_halprof.backend_api import Adapter, BackendSpec, SelfTest
from pytest_halprof.profiler.core import ProfilerCore
from pytest_halprof.profiler.discovery import installed, require_all_loaded
from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload


class BackendContract:
    """Runs the adapter's `self_tests`, so it needs a device."""

    backend: str
    """The `name` in its `BackendSpec`."""

    @pytest.fixture
    def spec(self) -> BackendSpec:
        require_all_loaded()
        spec = {spec.name: spec for spec in installed().packages}[self.backend]
        import_module(spec.library)
        return spec

    @pytest.fixture
    def adapter(self, spec: BackendSpec) -> Adapter:
        return import_module(spec.adapter)

    @pytest.fixture
    def self_tests(self, adapter: Adapter) -> list[SelfTest]:
        tests = list(adapter.self_tests())
        assert tests, "self_tests() found no device"
        return tests

    def test_the_entry_point_does_not_import_the_library(self, spec: BackendSpec) -> None:
        load = f"from {installed.__module__} import installed; installed()"
        code = f"import sys; {load}; sys.exit({spec.library!r} in sys.modules)"
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0

    def test_each_event_is_reported_once_with_its_time(
        self, spec: BackendSpec, self_tests: list[SelfTest]
    ) -> None:
        for test in self_tests * 2:  # Twice, for hooks that pile up or are lost.
            with Measurement(Workload(test.run), Plan(2, 1), Path.cwd()) as measurement:
                measured = measurement.sample()
            assert (measured.errors, measured.backends) == ((), (spec.name,)), measured.errors
            slots = [slot for slot in measured.slots if slot.kind != "func"]
            seen = [(slot.kind, slot.min_count, slot.count, slot.bytes) for slot in slots]
            kernels = [("kernel", 1, 1, None)] * test.launches
            assert seen == [
                ("to_device", 1, 1, test.size),
                *kernels,
                ("to_host", 1, 1, test.size),
            ], seen
            assert all(slot.time_s for slot in slots), "an event has no time"
            assert "uncalibrated" not in measured.warning_codes, measured.warnings

    def test_nothing_is_reported_unless_synced(
        self, adapter: Adapter, self_tests: list[SelfTest]
    ) -> None:
        recorder = ProfilerCore(Path.cwd()).recorder
        backend = adapter.create(recorder)
        backend.detach()
        with patch.object(recorder, "copy", return_value=None) as copy:
            try:
                backend.attach()
                backend.set_synced(True)
                backend.set_synced(False)
                self_tests[0].run()
                assert not copy.called, "a copy was reported after set_synced(False)"
                backend.set_synced(True)
            finally:
                backend.detach()
            self_tests[0].run()
            backend.detach()
            assert not copy.called, "a copy was reported after detach()"

    def test_memory_of_leaves_other_values_alone(self, adapter: Adapter) -> None:
        class Touchy:
            def __getattribute__(self, name: str) -> None:
                raise AssertionError(f"memory_of ran the user's code to get {name}")

        for value in (None, 1, b"bytes", [1], Touchy()):
            assert adapter.memory_of(value) is None
