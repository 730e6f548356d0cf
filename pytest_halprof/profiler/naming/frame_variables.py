"""Reads a running frame's variables without leaving a trace in it."""

import ctypes
import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType

if sys.version_info >= (3, 13):

    def read_locals(frame: FrameType) -> dict[str, object]:
        return dict(frame.f_locals)

else:
    _write_back = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)(
        ("PyFrame_LocalsToFast", ctypes.pythonapi)
    )
    # The frame, our variable and getrefcount's argument.
    _UNSHARED = 3

    @lru_cache(maxsize=1024)
    def _calls_locals(code: CodeType) -> bool:
        """Whether it calls `locals` by that name. pytest's rewritten asserts do not."""
        loads = (i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
        return not {"locals", "vars"}.isdisjoint(loads)

    def read_locals(frame: FrameType) -> dict[str, object]:
        """Here `f_locals` is a snapshot that the frame keeps, and with it every array in it."""
        code = frame.f_code
        # locals() returns that same snapshot, which reading would add to.
        if _calls_locals(code):
            return {}
        snapshot = frame.f_locals
        names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        variables = {name: snapshot[name] for name in names if name in snapshot}
        # A snapshot that someone else holds, such as a debugger, is theirs.
        if sys.getrefcount(snapshot) <= _UNSHARED:
            for name in variables:
                del snapshot[name]
            # This writes nothing, but it stops the next profile event from refilling the snapshot.
            _write_back(frame, 0)
        return variables
