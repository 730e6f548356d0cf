"""What the two ways of seeing ops have in common. This one, for the CPU, sees none."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_halprof.backend_api.extended import Variables

MEMORY = "peak_bytes", "kept_bytes"


class OpSource:
    """The methods that it shares with `ExtendedBackend` mean the same."""

    def attach(self) -> None: ...
    def detach(self) -> None: ...
    def set_tracking(self, is_tracking: bool) -> None: ...
    def end_call(self) -> None: ...
    def enter_thread(self, is_midway: bool) -> None: ...
    def leave_thread(self) -> None: ...

    def note_devices(self) -> None:
        """Tells the accelerator of the devices that ops have used since."""

    @contextmanager
    def waiting(self, variables: Variables) -> Iterator[None]:
        """Watches the functions by which a user waits."""
        yield

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Watches a graph's replay, which is the kernel `<graph>`."""
        yield
