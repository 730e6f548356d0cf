"""Reads the file of `--halprof-json`."""

from pathlib import Path

from pytest_halprof.errors import FileError
from pytest_halprof.model.results import RESULTS_FORMAT, Results
from pytest_halprof.storage.json_input import FileKind, convert, read_json

RESULTS = FileKind(
    noun="results file",
    format=RESULTS_FORMAT,
    most_bytes=2**30,
    remedy="Write it again with `pytest --halprof --halprof-json=FILE`.",
)


class IsABaseline(FileError):
    pass


def read_results(path: Path) -> Results:
    document = read_json(path, RESULTS)
    if "baselines" in document:
        raise IsABaseline(f"{path} is a baseline, not a results file. {RESULTS.remedy}")
    return convert(document, Results, path, RESULTS)
