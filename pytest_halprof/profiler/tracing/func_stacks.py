"""Opens and closes funcs on each thread's stack, and gives each its time when it closes."""

from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.thread_state import FaultCounter, Lane, Open
from pytest_halprof.profiler.timeline import Timeline
from pytest_halprof.profiler.tracing.funcs import Func

__tracebackhide__ = True


class FuncStacks:
    def __init__(self, root: Branch, main: Lane, faults: FaultCounter, timeline: Timeline) -> None:
        self._root, self._main, self._faults, self._timeline = root, main, faults, timeline

    def open(self, lane: Lane, func: Func, is_call: bool, now: int) -> None:
        parent = self.innermost(lane)
        if func in lane.open:
            lane.open[func].count += is_call
            lane.stack.append(Open(func, parent, None))
            return
        branch = lane.open[func] = parent.child("func", "", func)
        branch.count += is_call
        faults = self._faults.at(now) - lane.copy_faults
        position = lane.position(now) if self._timeline.is_on else None
        lane.stack.append(Open(func, branch, now - lane.unbilled, lane.on_device, faults, position))

    def close(self, lane: Lane, now: int) -> None:
        # The round may end while another thread is leaving the same func.
        for func, branch, start, on_device, faults, position in lane.stack[-1:]:
            del lane.stack[-1:]
            if start is not None and lane.open.pop(func, None) is branch:
                branch.nanoseconds += now - lane.unbilled - start
                branch.on_device += lane.on_device - on_device
                branch.faults += self._faults.at(now) - lane.copy_faults - faults
                if position is not None:
                    self._timeline.func(lane, branch, position, now)

    def innermost(self, lane: Lane) -> Branch:
        """A worker's funcs hang under whatever the measuring thread is running."""
        for opened in lane.stack[-1:] or self._main.stack[-1:]:
            return opened.branch
        return self._root
