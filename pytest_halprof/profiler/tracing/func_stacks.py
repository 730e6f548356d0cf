"""Opens and closes funcs on each thread's stack, and gives each its time when it closes."""

from collections.abc import Callable

from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.thread_state import FaultCounter, Open, ThreadState
from pytest_halprof.profiler.timeline import Timeline
from pytest_halprof.profiler.tracing.funcs import Func

__tracebackhide__ = True


class FuncStacks:
    def __init__(
        self, root: Branch, main: ThreadState, faults: FaultCounter, timeline: Timeline
    ) -> None:
        self._root, self._main, self._faults, self._timeline = root, main, faults, timeline
        self.memory_in_use: Callable[[], int] = int
        self.context: list[object] = [root, None]
        """That of `Sites`."""

    def open(
        self,
        state: ThreadState,
        func: Func,
        is_call: bool,
        now: int,
        anchors: tuple[tuple[int, int], ...] = (),
    ) -> None:
        parent = self.innermost(state)
        owner = parent.owner if func.is_region else func
        if func in state.open:
            state.open[func].count += is_call
            state.stack.append(Open(owner, parent, func, None))
            return
        branch = state.open[func] = parent.child("func", "", func)
        branch.count += is_call
        branch.peak = max(branch.peak, 0)
        faults = self._faults.at(now) - state.copy_faults
        position = state.position(now) if self._timeline.is_on else None
        counters = now - state.overhead, state.on_device, faults, position, self.memory_in_use()
        state.stack.append(Open(owner, branch, func, *counters, anchors))
        self.context[0] = self.innermost(self._main)

    def close(self, state: ThreadState, now: int) -> None:
        self.memory_in_use()  # Blocks that are reported late belong to it.
        # The round may end while another thread is leaving the same func.
        for _, branch, func, start, on_device, faults, position, _, _ in state.stack[-1:]:
            del state.stack[-1:]
            self.context[0] = self.innermost(self._main)
            if start is not None and state.open.pop(func, None) is branch:
                branch.nanoseconds += now - state.overhead - start
                branch.on_device += state.on_device - on_device
                branch.faults += self._faults.at(now) - state.copy_faults - faults
                if position is not None:
                    self._timeline.func(state, branch, position, now)

    def can_leave(self, state: ThreadState, func: Func) -> bool:
        """A range need not nest with funcs: a helper may open it, and another close it."""
        for opened in reversed(state.stack):
            if opened.func is func:
                return True
            if not (func.is_region or opened.func.is_region):
                break
        return False

    def leave(self, state: ThreadState, func: Func, now: int) -> None:
        """Whatever is open inside it goes on under its caller."""
        inside = []
        while (top := state.stack[-1:]) and top[0].func is not func:
            inside += top
            self.close(state, now)
        self.close(state, now)
        for opened in reversed(inside):
            self.open(state, opened.func, False, now, opened.anchors)

    def note_memory(self, state: ThreadState, in_use: int) -> None:
        for opened in state.stack if state is self._main else (*self._main.stack, *state.stack):
            if opened.start is not None and in_use - opened.in_use > opened.branch.peak:
                opened.branch.peak = in_use - opened.in_use

    def innermost(self, state: ThreadState) -> Branch:
        """A worker's funcs hang under whatever the measuring thread is running."""
        for opened in state.stack[-1:] or self._main.stack[-1:]:
            return opened.branch
        return self._root
