"""What a measurement has to say besides its figures."""

from collections.abc import Iterable, Iterator

from pytest_halprof.model.measured import Unobserved
from pytest_halprof.model.names import Kind
from pytest_halprof.profiler.tracing.funcs import Func


class Remarks:
    """Each is kept once, in the order in which it first came."""

    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}
        self.blind_spots: dict[str, None] = {}
        self.errors: dict[str, None] = {}
        self._unobserved: dict[tuple[tuple[Kind, ...], str, bool], set[Func | None]] = {}

    def add_unobserved(
        self, kinds: tuple[Kind, ...], reason: str, funcs: Iterable[Func | None], is_certain: bool
    ) -> None:
        """A func of None means that the work may be anywhere."""
        self._unobserved.setdefault((kinds, reason, is_certain), set()).update(funcs)

    def unobserved(self) -> Iterator[Unobserved]:
        for (kinds, reason, is_certain), funcs in list(self._unobserved.items()):
            func_ids = () if None in funcs else sorted(func.id for func in list(funcs) if func)
            yield Unobserved(kinds, reason, tuple(func_ids), is_certain)
