from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from pytest_halprof import HalprofError, units
from pytest_halprof.text import printable, storable


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("250us", 250e-6),
        ("250 \N{MICRO SIGN}s", 250e-6),
        ("250\N{GREEK SMALL LETTER MU}s", 250e-6),
        (" 1.5 ms ", 1.5e-3),
        ("1.5\N{NO-BREAK SPACE}ms", 1.5e-3),
        (".5s", 0.5),
        ("1e3ns", 1e-6),
        ("2min", 120),
        ("0ms", 0),
        (timedelta(milliseconds=5), 0.005),
    ],
)
def test_times(written, seconds):
    assert units.parse_time(written, "max_time") == seconds


@pytest.mark.parametrize(
    ("written", "size"),
    [
        (4, 4),
        (np.int64(4), 4),
        ("4096", 4096),
        ("4MB", 4_000_000),
        ("4MiB", 4_194_304),
        ("1.5 KiB", 1536),
        ("1.001kB", 1001),
        ("2GiB", 2**31),
    ],
)
def test_sizes(written, size):
    assert units.parse_size(written, "max_bytes") == size


@pytest.mark.parametrize(("written", "fraction"), [("20%", 0.2), ("150 %", 1.5), (0.25, 0.25)])
def test_tolerances(written, fraction):
    assert units.parse_tolerance(written, "tolerance") == fraction


@pytest.mark.parametrize(
    ("parse", "written", "message"),
    [
        (units.parse_time, 5, "a time with a unit"),
        (units.parse_time, "5", "a time with a unit"),
        (units.parse_time, "1,5ms", "a time with a unit"),
        (units.parse_time, "5 mss", "unknown unit, 'mss'. Did you mean 'ms'"),
        (units.parse_time, "5MS", "Did you mean 'ms'"),
        (units.parse_time, "-1ms", "0 or more"),
        (units.parse_time, timedelta(seconds=-1), "0 or more"),
        (units.parse_time, "nan ms", "a time with a unit"),
        (units.parse_time, float("nan"), "a time with a unit"),
        (units.parse_time, "1e999s", "too large"),
        (units.parse_size, "4Mb", "Did you mean 'MB'"),
        (units.parse_size, -1, "0 or more"),
        (units.parse_size, float("nan"), "whole number of bytes"),
        (units.parse_size, True, "whole number of bytes"),
        (units.parse_count, 1.0, "whole number"),
        (units.parse_count, True, "whole number"),
        (units.parse_tolerance, "20", "ambiguous"),
        (units.parse_tolerance, 20, "ambiguous"),
        (units.parse_tolerance, "-5%", "0 or more"),
        (units.parse_tolerance, float("nan"), "a percentage"),
    ],
)
def test_errors_name_the_argument_and_the_cause(parse, written, message):
    with pytest.raises(HalprofError, match=f"^limit.*{message}"):
        parse(written, "limit")


def test_formats():
    times = [0, 5e-8, 999.6e-6, 0.0098, 0.01049, 123.4]
    expected = ["0 ns", "50 ns", "1.00 ms", "9.80 ms", "10.5 ms", "123 s"]
    assert list(map(units.format_time, times)) == expected
    sizes = [0, 1023, 1536, 2**22, 2**22 + 4]
    assert list(map(units.format_size, sizes)) == ["0 B", "1023 B", "1.50 KiB", "4 MiB", "4.00 MiB"]


@seed(1)
@given(st.floats(1e-6, 1e6))
def test_a_printed_time_reads_back(seconds):
    assert units.parse_time(units.format_time(seconds), "t") == pytest.approx(seconds, rel=0.005)


@seed(2)
@given(st.integers(0, 2**50))
def test_a_printed_size_reads_back(size):
    assert units.parse_size(units.format_size(size), "s") == pytest.approx(size, rel=0.006)


@seed(3)
@given(st.integers(0, 2**40), st.integers(1, 2**20))
def test_different_sizes_never_print_alike(size, more):
    first, second = units.format_sizes(size, size + more)
    assert first != second


@seed(4)
@given(st.text() | st.text("0123456789.e-+ %smuKMiB"))
def test_any_text_gives_a_sound_number_or_our_error(text):
    for parse in (units.parse_time, units.parse_size, units.parse_tolerance):
        try:
            number = parse(text, "x")
        except HalprofError:
            continue
        assert 0 <= number < 2**64


@seed(5)
@given(st.text(st.characters(), max_size=400))
def test_any_text_can_be_stored_and_printed(text):
    assert len(storable(text).encode().decode()) <= 200
    assert storable(text + "a") != storable(text + "b")
    assert printable(text).isprintable()
