"""Makes a measurement of Halide's own reports. Its figures are per run of each pipeline."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import median
from typing import Any

from pytest_halprof.backend_api import Device
from pytest_halprof.backends.halide.report import NO_KERNELS, SAMPLED, UNKNOWN_DEVICE, Report
from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.measured import Measured, Unobserved, warning_fields
from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.machine import machine_name
from pytest_halprof.profiler.sampling import sampling_error
from pytest_halprof.profiler.summary import Extent, summarize, wall_total
from pytest_halprof.profiler.tracing.funcs import Func

_WARNING = f"This is from Halide's own report, per run of the profiled pipeline. {SAMPLED}"
# With fewer in a round, times come in coarse steps, and their median does not sharpen.
_ENOUGH_HITS = 5


def measured_from(
    rounds: Sequence[Sequence[Report]], machine: str | None, is_cold: bool = False, **fields: Any
) -> Measured:
    """One cold run gives no wall time to judge."""
    uses_device = any(report.uses_device for reports in rounds for report in reports)
    tree = _Tree(uses_device)
    walls = [tree.add_round(number, reports) for number, reports in enumerate(rounds)]
    tree.set_errors()
    devices = [Device("halide", UNKNOWN_DEVICE, (), has_counted_copies=False)] * uses_device
    extent = Extent(len(rounds), range(len(rounds)), len(rounds))
    return Measured(
        **fields,
        **summarize(tree.root, extent, devices, wall_total(() if is_cold else walls)),
        counts=dict.fromkeys(COUNTS),
        machine=machine or machine_name(device.name for device in devices),
        synced_s=median(walls),
        **warning_fields({_WARNING: "halide-report"}),
        unobserved=(Unobserved(("kernel",), NO_KERNELS),) if uses_device else (),
    )


class _Tree:
    def __init__(self, has_copies: bool) -> None:
        self._has_copies = has_copies
        self.root = Branch()
        self._funcs: dict[str, Func] = {}
        self._samples: dict[Branch, list[tuple[float, float]]] = {}
        """For each report: the error in seconds, and the hits."""

    def add_round(self, number: int, reports: Sequence[Report]) -> float:
        """Returns the time for one run of each pipeline."""
        by_pipeline: dict[Branch, list[Report]] = {}
        for report in reports:
            name = report.names.func_id(f"pipeline {report.names.pipeline}")
            by_pipeline.setdefault(self._func_under(self.root, name), []).append(report)
        wall = 0.0
        for pipeline, its_reports in by_pipeline.items():
            runs = sum(report.runs for report in its_reports)
            for report in its_reports:
                self._add(pipeline, report, report.runs / runs)
                wall += report.seconds * report.runs / runs
        for branch in self.root.descendants():
            branch.keep(number, number)
            branch.reset()
        return wall

    def set_errors(self) -> None:
        for branch, reports in self._samples.items():
            error, hits = map(median, zip(*reports, strict=True))
            branch.sampling_error_ns = (
                1e9 * error / sqrt(len(reports) if hits >= _ENOUGH_HITS else 1)
            )
        for pipeline in self.root.children.values():
            copies = (branch for branch in pipeline.children.values() if branch.kind != "func")
            pipeline.sampling_error_ns = hypot(*(copy.sampling_error_ns for copy in copies))

    def _add(self, pipeline: Branch, report: Report, weight: float) -> None:
        pipeline.nanoseconds += round(1e9 * report.seconds * weight)
        pipeline.uncounted = True
        for row, seconds in report.rows.items():
            part, nanoseconds = report.names.part(row), round(1e9 * seconds * weight)
            if part is None or (part.kind != "func" and not self._has_copies):
                continue
            if part.kind == "func":
                branch = self._func_under(pipeline, part.name)
            else:
                branch = pipeline.child(part.kind, part.name, pipeline.func)
                pipeline.nanoseconds -= nanoseconds
            branch.nanoseconds += nanoseconds
            branch.uncounted = True
            hits = report.samples * min(seconds / report.seconds, 1) if report.seconds else 0
            error = sampling_error(report.seconds, hits, report.samples)
            self._samples.setdefault(branch, []).append((error, hits))

    def _func_under(self, parent: Branch, identity: str) -> Branch:
        func = self._funcs.setdefault(identity, Func(identity, None, keeps_slot=True))
        return parent.child("func", "", func)
