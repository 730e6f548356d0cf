"""Measures every figure in docs/figures.md, and prints the table. It takes over an hour."""

import argparse
import os
import platform

# With more threads, PoCL flips between using one core and several.
os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", "1")

import counts
import gate
import halide_spread
import overhead
import page
import scaling
import startup
from table import as_markdown

PARTS = {
    "counts": counts.costs,
    "count-alarms": counts.false_alarms,
    "pocl": gate.pocl,
    "scripted": gate.scripted,
    "against": gate.against,
    "overhead": overhead.rows,
    "halide": halide_spread.rows,
    "scaling": scaling.rows,
    "startup": startup.rows,
    "page": page.rows,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parts = parser.parse_args().parts or list(PARTS)
    for unknown in set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}: choose from {', '.join(PARTS)}")
    rows = [row for part in parts for row in PARTS[part]()]
    print(f"Python {platform.python_version()}\n\n{as_markdown(rows)}")


if __name__ == "__main__":
    main()
