"""What only some libraries need. Unlike the rest of this API, it may change between releases."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import CodeType
from typing import Any, Literal, NamedTuple, Protocol

from pytest_halprof.backend_api import Backend, Copy, Device, Direction, Recorder
from pytest_halprof.errors import HalprofError as HalprofError
from pytest_halprof.model.names import func_id as func_id
from pytest_halprof.model.names import func_spellings as func_spellings
from pytest_halprof.text import storable as storable

Clock = Callable[[], int]
"""Returns nanoseconds."""
Variables = Callable[[], Mapping[str, Any]]
"""Reads the local variables of a running function."""
Watcher = Callable[[Variables], AbstractContextManager[object]]
"""Is entered as a library's function starts, and left as it ends, each time under the lock."""


class Part(NamedTuple):
    """A Halide Func, by its id, or a buffer's copies, inside one run of a pipeline."""

    kind: Literal["func"] | Direction
    name: str


class Span(NamedTuple):
    """A stretch of a pipeline's run. The samples of all spans in its `place` divide its time."""

    place: Hashable
    nanoseconds: int
    samples: Mapping[Part | None, float] | None
    """Hits by part, where None is the calling func. No mapping if only its owner can run in it."""
    owner: Part | None = None
    """The part that gets all its time, unless a sample shows another."""
    on_device: bool = False
    faults: int = 0


class PastCopy(NamedTuple):
    """A copy that a pipeline made between two of its spans."""

    device: Device
    copy: Copy
    nanoseconds: int


class ProfilingQueue(NamedTuple):
    """A command on this queue takes `read(event, end) - read(event, start)` nanoseconds."""

    queue: object
    finish: Callable[[], object]
    read: Callable[[Any, int], int]
    start: int
    end: int


class Launch(NamedTuple):
    """A launch that can be timed again with no checks: `real(queue, kernel, ...)`, `finish()`."""

    queue: object
    kernel: object
    name: str
    real: Callable[..., Any]
    finish: Callable[[], object]
    profiling: ProfilingQueue | None
    """Where it runs in the place of `queue`. With none, the host's clock times it."""


@dataclass(frozen=True, eq=False)
class OpName:
    """Make one for each kind of op, and keep it."""

    device: Device
    kernel: str | None
    """The name of its slot, if it has one."""
    label: str | None
    """What its `op_bytes` are stored under: its name and its types. None if it has none."""


class Sites(Protocol):
    """For a back end that counts in C. A site is an `OpName` on one call path, by its number."""

    context: list[object]
    """Stands for the measuring thread's open funcs, then holds the frame outside the call, or None.

    With the frames inside that one, it decides the call path.
    """

    def repeat(self, site: int, runs: int, launches: int, op_bytes: int) -> None:
        """More runs on the measuring thread, in a call that has no times and no timeline."""

    def poll_blocks(self, take: Callable[[], bytes]) -> None:
        """`take` is a C function that gives the changes to device memory since its last call.

        Each is three 64-bit integers: a block's number, its site, and its size, or 0 when freed.
        """


class ExtendedRecorder(Recorder, Protocol):
    clock: Clock
    takes_device_times: bool
    """False where `clock` is not the real one, so that a device's times would not fit in."""
    needs_times: bool
    """False where only counts are gated."""
    needs_funcs: bool
    """False where a whole test is counted, and no budget names a func."""
    is_tracking: bool
    """False during setup, teardown and the first calls of the warm-up."""
    tracker_codes: Sequence[CodeType]
    """Our callbacks that run at every call and return, for a compiler to skip."""

    def count(self, name: str, amount: int = 1, func_id: str | None = None) -> None:
        """`func_id` is the part of a `pipeline` that it belongs to, here and in `allocate`."""

    def allocate(self, size: int, func_id: str | None = None) -> Callable[[], None]: ...

    def op(
        self,
        name: OpName,
        launches: int,
        op_bytes: int,
        elapsed: int | None = None,
        allocates: bool = False,
    ) -> int:
        """An op with any number of launches. Returns its site, which has blocks if `allocates`."""

    @property
    def sites(self) -> Sites: ...

    @property
    def is_keeping(self) -> bool:
        """Whether this call's figures and remarks are kept."""

    @property
    def has_timeline(self) -> bool: ...

    def counts_launches_of(self, library: str) -> None:
        """Those of a library that has no back end, though they get no slots."""

    @property
    def wants_each_event(self) -> bool:
        """True while a timeline is recorded, when no launch may go to the `relauncher`."""

    def relauncher(
        self, launches: list[Launch], wait_list_at: int, otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A cheap hook for those `launches` that wait for nothing. It passes on other calls."""

    def pipeline(self, parts: Sequence[Part], steps: Sequence[Span | PastCopy]) -> None:
        """One run of a pipeline that the library has timed by itself, under the current func."""

    def saw(self, device: Device) -> None:
        """The device was used, though perhaps for nothing that a hook can report."""

    def start_when_idle(self, wait: Callable[[], object]) -> int:
        """The first half of `timed`. Returns the clock."""

    def waited(self, elapsed: int) -> None:
        """Gives the current func the time of earlier device work that no hook saw."""

    def spent(self, elapsed: int) -> None:
        """Gives the current func the library's own host time under the lock."""

    def attributed(self) -> int:
        """A running total of this thread's reported device and copy times."""

    def is_capturing(self) -> bool:
        """Whether any back end is capturing a graph, which a wait for the device would spoil."""

    def watch(
        self, module: str, qualname: str, watcher: Watcher, sees_opaque: bool = False
    ) -> None:
        """Follows a library's function in tracked calls, without patching it."""

    def func(self, identity: str, is_opaque: bool) -> AbstractContextManager[None]:
        """A library's stage, entered and left under the lock. An opaque one hides inner funcs."""

    def values_in_scope(self) -> Iterator[object]:
        """The variables of the user's frames, innermost first."""

    def blind_spot(self, text: str) -> None:
        """Notes in the report something that cannot be seen and needs no remedy."""


class ExtendedBackend(Backend):
    def set_tracking(self, is_tracking: bool) -> None:
        """Called on the measuring thread, right around a call whose funcs are tracked."""

    def end_call(self) -> None:
        """Called there as that call ends, under the lock: the last moment to report its events."""

    def needs_tracker(self) -> bool:
        """Whether it counts `graphs` by functions that it watches."""
        return False

    def follows_threads(self) -> bool:
        """Whether it sees another thread's work only after `enter_thread`."""
        return False

    def enter_thread(self, is_midway: bool) -> None:
        """Called on another thread, outside the lock, as it starts a func or job.

        Or `is_midway` through something that it began earlier, and then no `leave_thread` follows.
        """

    def leave_thread(self) -> None:
        """Called there as that ends, unless the tracked call has ended first."""

    def may_have_unseen_work(self) -> bool:
        """Whether this thread may have queued work since its last `synchronize`."""
        return False

    def is_capturing(self) -> bool:
        return False

    def set_counting(self, is_counting: bool) -> None:
        """Called around a first or counted call. At its end, report what only asking can tell."""

    def cache_flushes(self, devices: Collection[Device]) -> list[Callable[[], object]]:
        """For each of its devices among these, what queues work that evicts the L2 cache."""
        return []

    def end_round(self) -> None:
        """Let go of what the call left behind. Raises HookError if it could not be timed."""
