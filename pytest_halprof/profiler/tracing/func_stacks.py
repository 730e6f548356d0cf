"""Opens and closes funcs on each thread's stack, and gives each its time when it closes."""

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

    def open(self, state: ThreadState, func: Func, is_call: bool, now: int) -> None:
        parent = self.innermost(state)
        if func in state.open:
            state.open[func].count += is_call
            state.stack.append(Open(func, parent, None))
            return
        branch = state.open[func] = parent.child("func", "", func)
        branch.count += is_call
        faults = self._faults.at(now) - state.copy_faults
        position = state.position(now) if self._timeline.is_on else None
        state.stack.append(
            Open(func, branch, now - state.overhead, state.on_device, faults, position)
        )

    def close(self, state: ThreadState, now: int) -> None:
        # The round may end while another thread is leaving the same func.
        for func, branch, start, on_device, faults, position in state.stack[-1:]:
            del state.stack[-1:]
            if start is not None and state.open.pop(func, None) is branch:
                branch.nanoseconds += now - state.overhead - start
                branch.on_device += state.on_device - on_device
                branch.faults += self._faults.at(now) - state.copy_faults - faults
                if position is not None:
                    self._timeline.func(state, branch, position, now)

    def innermost(self, state: ThreadState) -> Branch:
        """A worker's funcs hang under whatever the measuring thread is running."""
        for opened in state.stack[-1:] or self._main.stack[-1:]:
            return opened.branch
        return self._root
