"""Compares our counts with the virtual GPU's own log, which shares no code with our hooks."""

from profiling import count_once
from pytest_halprof.virtual_gpu import runtime

LOGGED = [name for name in runtime.log() if name != "compiles"]


def logged(function):
    before = runtime.log()
    function()
    after = runtime.log()
    return {name: after[name] - before[name] for name in LOGGED}


def counted_as_logged(function, warmup=2):
    """The profile of a counted call. It does what a plain one does, and is counted as that."""
    for _ in range(warmup):
        function()
    plain, inside = logged(function), []
    profile = count_once(lambda: inside.append(logged(function)))
    assert not profile.errors
    assert inside == [plain], (inside, plain)
    if profile.backends or any(plain.values()):
        counted = {name: profile.counts[name] for name in LOGGED}
        assert counted == plain, (counted, plain)
    return profile
