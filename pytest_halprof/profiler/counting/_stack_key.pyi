from collections.abc import Hashable
from types import FrameType

def stack_key(base: FrameType | None, /) -> Hashable: ...
