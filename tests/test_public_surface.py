"""What has been released stays: tests/data/public-surface.txt may only gain lines."""

import argparse
import inspect
import re
from dataclasses import is_dataclass
from pathlib import Path

import pytest_halprof
from pytest_halprof import backend_api
from pytest_halprof.cli import arguments

RELEASED = Path(__file__).parent / "data/public-surface.txt"


def of_class(cls):
    name = cls.__name__
    yield f"class {name}"
    yield from (f"field {name}.{field}" for field in getattr(cls, "__struct_fields__", ()))
    for member, value in inspect.getmembers(cls):
        if member.startswith("_") and member not in ("__call__", "__enter__"):
            continue
        if isinstance(value, property):
            yield f"property {name}.{member}"
        elif inspect.isfunction(value):
            yield from of_function(f"{name}.{member}", value)


def of_function(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind = parameter.kind.name.lower()
        where = f" at {place}" if kind.startswith("positional") else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        word = "" if kind.startswith("var") else f" {parameter.name}"
        yield f"parameter {name}: {kind}{word}{where}{default}"


def of_command(name, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                yield from of_command(f"{name} {command}", inner)
        else:
            words = action.option_strings or [f"<{action.dest}>"]
            yield from (f"command {name}: {word}" for word in words)


def surface(pytester):
    for name in pytest_halprof.__all__:
        yield from of_class(getattr(pytest_halprof, name))
    yield from of_function("Profiler", pytest_halprof.Profiler)
    for name, value in vars(backend_api).items():
        if getattr(value, "__module__", "") == backend_api.__name__ and not name.startswith("_"):
            is_data = inspect.isfunction(value) or hasattr(value, "_fields") or is_dataclass(value)
            yield from of_function(f"backend_api.{name}", value) if is_data else of_class(value)
    usage = pytester.runpytest_inprocess("--help").stdout.str()
    yield from (f"flag {flag}" for flag in re.findall(r"^  (--halprof[\w=-]*)", usage, re.M))
    yield from (f"ini {key}" for key in re.findall(r"^  (halprof_\w+ \(\w+\))", usage, re.M))
    markers = pytester.runpytest_inprocess("--markers").stdout.str()
    for marker, keywords in re.findall(r"@pytest.mark.(halprof\w*)\((.*?)\)", markers):
        yield from (f"marker {marker}: {keyword}" for keyword in keywords.split(", "))
    yield from of_command("halprof", arguments._parser())
    yield from of_command("halprof update --from", arguments._update_from_parser())


def test_nothing_that_was_released_is_gone(pytester):
    assert set(RELEASED.read_text().splitlines()) - set(surface(pytester)) == set()


def test_nothing_becomes_public_by_accident(pytester):
    assert set(surface(pytester)) - set(RELEASED.read_text().splitlines()) == set()
