"""What has been asked of the stand-in, for tests to compare the hooks' counts with."""

from collections import Counter

_NAMES = """copies_to_device bytes_to_device copies_to_host bytes_to_host waits pageable_copies
    launches allocations compiles"""
_counts = Counter()


def add(name, amount=1):
    _counts[name] += amount


def clear():
    _counts.clear()


def counts():
    return {name: _counts[name] for name in _NAMES.split()}
