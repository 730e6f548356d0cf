"""The processes of `torchrun -m pytest`, which must make the same calls and write one baseline.

They talk through torchrun's own store, since the tests may start and end any process group.
"""

import os
from collections import Counter
from collections.abc import Generator
from datetime import timedelta
from functools import cached_property
from itertools import count
from typing import Any

import msgspec
import pytest

from pytest_halprof.errors import HalprofError
from pytest_halprof.model.results import Results

_PATIENCE = timedelta(minutes=10)
_WANTS, _CAN, _CANNOT = b"wants", b"can", b"cannot"
_sessions = count()


def own_rank() -> int | None:
    """None, unless torchrun has started this process and others."""
    has_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    return int(os.environ["RANK"]) if has_store and os.environ["WORLD_SIZE"] != "1" else None


class Ranks:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self._others = [other for other in range(int(os.environ["WORLD_SIZE"])) if other != rank]
        self._prefix = f"halprof/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_sessions)}"
        self._attempts: Counter[str] = Counter()
        self._has_voted = self._has_gathered = False

    def agree_to_rerun(self, item: pytest.Item, is_wanted: bool) -> bool:
        """A rank that ran a test again by itself would wait for ever in its first collective."""
        topic = self._vote(item, _WANTS if is_wanted else _CAN)
        votes = [self._get(topic, other) for other in self._others]
        return _CANNOT not in votes and (is_wanted or _WANTS in votes)

    def gather(self, results: Results) -> Results | None:
        """Those of all ranks, on rank 0."""
        self._has_gathered = True
        if self.rank:
            self._set("results", msgspec.json.encode(results))
            return None
        others = (msgspec.json.decode(self._get("results", r), type=Results) for r in self._others)
        parts = [results, *others]
        return msgspec.structs.replace(
            results,
            tests=tuple(sorted((p for part in parts for p in part.tests), key=lambda p: p.id)),
            finished=all(part.finished for part in parts),
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "teardown":
            self._attempts[item.nodeid] += 1
            self._has_voted = False
        elif not self._has_voted and (report.when == "call" or not report.passed):
            self._vote(item, _CANNOT)
        return report

    def pytest_unconfigure(self) -> None:
        """torchrun ends every rank as soon as one has failed, so none leaves before the report."""
        if self._has_gathered and self.rank:
            self._get("reported", 0)
        elif self._has_gathered:
            self._set("reported", b"")

    def _vote(self, item: pytest.Item, vote: bytes) -> str:
        self._has_voted = True
        self._set(topic := ascii((item.nodeid, self._attempts[item.nodeid])), vote)
        return topic

    def _set(self, topic: str, value: bytes) -> None:
        # The store refuses a value of more than 8 MiB.
        parts = [value[start : start + (1 << 20)] for start in range(0, len(value), 1 << 20)]
        key = f"{self._prefix}/{self.rank}/{topic}"
        for number, part in enumerate(parts):
            self._store.set(f"{key}/{number}", part)
        self._store.set(key, str(len(parts)))

    def _get(self, topic: str, rank: int) -> bytes:
        key = f"{self._prefix}/{rank}/{topic}"
        try:
            return b"".join(self._store.get(f"{key}/{n}") for n in range(int(self._store.get(key))))
        except RuntimeError as error:
            raise HalprofError(
                f"Rank {rank} did not answer ({error}). All ranks must run the same tests, in the "
                "same order."
            ) from None

    @cached_property
    def _store(self) -> Any:
        from torch.distributed import TCPStore

        return TCPStore(
            os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=_PATIENCE
        )
