"""What a measurement has to say besides its figures."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from pytest_halprof.model.measured import Unobserved
from pytest_halprof.profiler.tracing.funcs import Func


class Remarks:
    """Each is kept once, in the order in which it first came."""

    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}
        self.blind_spots: dict[str, None] = {}
        self.errors: dict[str, None] = {}
        self._unobserved: dict[Unobserved, set[Func | None]] = {}

    def __bool__(self) -> bool:
        return bool(self.warnings or self.blind_spots or self.errors or self._unobserved)

    def add_unobserved(self, work: Unobserved, funcs: Iterable[Func | None]) -> None:
        """A func of None means that the work may be anywhere."""
        self._unobserved.setdefault(work, set()).update(funcs)

    def unobserved(self) -> Iterator[Unobserved]:
        for work, funcs in list(self._unobserved.items()):
            func_ids = () if None in funcs else sorted(func.id for func in list(funcs) if func)
            yield replace(work, func_ids=tuple(func_ids))
