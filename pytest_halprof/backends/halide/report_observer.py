"""Times a call into Halide by its profiler's report, where the runtime cannot be hooked."""

import io
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any

import halide as hl

from pytest_halprof.backend_api.extended import ExtendedRecorder, Part, Span
from pytest_halprof.backends.halide import methods
from pytest_halprof.backends.halide.apis import APIS
from pytest_halprof.backends.halide.builds import with_profiling
from pytest_halprof.backends.halide.gpus import Gpus
from pytest_halprof.backends.halide.report import (
    JSON_VARIABLE,
    NO_KERNELS,
    SAMPLED,
    Report,
    ReportError,
    json_report_path,
    read_output,
    without_reports,
)

__tracebackhide__ = True

# From just over one of Halide's sampling periods to two.
_PRIMING_S = 1.2e-3, 2.3e-3
_MOST_PRIMINGS = 50
_random = random.Random()


class ReportObserver:
    def __init__(self, recorder: ExtendedRecorder, gpus: Gpus, reason: str) -> None:
        self._recorder, self._gpus, self._reason = recorder, gpus, reason

    def observe(
        self, call: Callable[[], Any], target: Any, outputs: Sequence[str]
    ) -> tuple[Any, bool]:
        with json_report_path() as path:
            with _withholding_reports() as texts, _json_going_to(path):
                _prime()
                result = call()
            try:
                reports = read_output(path, *texts)
            except ReportError as error:
                self._recorder.fail(f"Cannot use Halide's report: {error}")
                return result, True
        reports = [report for report in reports if not report.pipeline.startswith("halprof_")]
        for report in reports:
            self._report(report, target)
        return result, bool(reports)

    def silence(self, call: Callable[[], Any]) -> Any:
        with _withholding_reports():
            return call()

    def pause(self) -> None:
        pass

    close = pause

    def _report(self, report: Report, target: Any) -> None:
        self._recorder.warn(
            "halide-report", f"Halide's own report is used, because {self._reason}. {SAMPLED}"
        )
        if report.uses_device:
            api = next((api for api in APIS if target is not None and api.is_in(target)), None)
            self._recorder.saw(self._gpus.device(api))
        names, whole = report.names, sum(report.rows.values())
        samples: dict[Part | None, float] = {}
        for row, seconds in report.rows.items():
            part = names.part(row)
            part = part if part and (part.kind == "func" or report.uses_device) else None
            samples[part] = samples.get(part, 0) + (whole and report.samples * seconds / whole)
        span = Span(None, round(report.seconds * 1e9), samples, on_device=report.uses_device)
        self._recorder.pipeline([part for part in samples if part], [span])
        if report.uses_device:
            funcs = [part.name for part in samples if part and part.kind == "func"]
            self._recorder.unobserved(("kernel",), NO_KERNELS, funcs, counts=())


@contextmanager
def _withholding_reports() -> Iterator[list[str]]:
    """`realize` prints through Python, and a Callable past it. The rest is passed on afterwards."""
    texts: list[str] = []
    sys.stdout.flush()
    with tempfile.TemporaryFile() as file:
        descriptor, printed = os.dup(1), io.StringIO()
        try:
            os.dup2(file.fileno(), 1)
            with redirect_stdout(printed):
                yield texts
        finally:
            os.dup2(descriptor, 1)
            os.close(descriptor)
            file.seek(0)
            texts += printed.getvalue(), file.read().decode(errors="surrogateescape")
            sys.stdout.write(without_reports(texts[0]))
            os.write(1, without_reports(texts[1]).encode(errors="surrogateescape"))


@contextmanager
def _json_going_to(path: Path) -> Iterator[None]:
    before = os.environ.get(JSON_VARIABLE)
    os.environ[JSON_VARIABLE] = str(path)
    try:
        yield
    finally:
        del os.environ[JSON_VARIABLE]
        os.environ.update({} if before is None else {JSON_VARIABLE: before})


def _prime() -> None:
    """A first sample gets all the time since the last, so let it fall in our pipeline."""
    run, steps_per_second = _primer()
    for _ in range(_MOST_PRIMINGS):  # On a busy machine, the sampling thread may be late.
        with redirect_stdout(io.StringIO()) as report:
            run(round(_random.uniform(*_PRIMING_S) * steps_per_second))
        if " samples: 0 " not in report.getvalue():
            return


@cache
def _primer() -> tuple[Callable[[int], None], float]:
    steps, primer = hl.Param(hl.Int(32), "halprof_steps"), hl.Func("halprof_primer")
    primer[()] = hl.sum(hl.sqrt(hl.f32(hl.RDom([(0, steps)], "halprof_k").x)), "halprof_sum")
    target = with_profiling(hl.get_host_target(), True)
    result = hl.Buffer.make_scalar(hl.Float(32), "halprof_buffer")
    realize = partial(methods.realize_pipeline, hl.Pipeline(primer), result, target)

    def run(count: int) -> None:
        steps.set(count)
        realize()

    def seconds() -> float:
        start = time.perf_counter()
        run(10**6)
        return time.perf_counter() - start

    return run, 10**6 / min(seconds() for _ in range(4))
