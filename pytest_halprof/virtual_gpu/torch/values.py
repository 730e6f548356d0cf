"""Computes an op's values on the CPU, from aliases of its arguments."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from pytest_halprof.virtual_gpu.refusals import refuse
from pytest_halprof.virtual_gpu.torch import randomness
from pytest_halprof.virtual_gpu.torch.aliases import CPU, keywords_on_cpu, leaves, on_cpu
from pytest_halprof.virtual_gpu.torch.cpu_versions import cpu_version

__tracebackhide__ = True

Arguments = tuple[list[Any], dict[str, Any]]

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32}
_WIDER[torch.complex32] = torch.complex64
# In half precision the CPU is slow at these, or keeps less of their statistics than a GPU does.
_ALWAYS_WIDENED = re.compile(r"(add|bad|addb|badd|baddb|b)?mm$|convolution|_norm|attention|_cell")
_UNSUPPORTED = re.compile(
    r"not implemented (for|on)|[Uu]nsupported dtype|not support|expected scalar type"
)


class Values:
    def __init__(self, op: Any) -> None:
        self._op, parameters = op, op._schema.arguments
        name = op._schema.name.partition("::")[2]
        self._names = [parameter.name for parameter in parameters]
        self.outs = [p.name for p in parameters if p.is_out]
        self._written = [p.name for p in parameters if p.alias_info and p.alias_info.is_write]
        self.changed_places = [
            place
            for place, p in enumerate(parameters)
            if p.name in self._written and not p.kwarg_only and str(p.type) == "Tensor"
        ]
        self._is_widened = bool(_ALWAYS_WIDENED.search(name))
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags
        self._takes_numbers = torch._C._should_allow_numbers_as_tensors(name)
        self.tensor_places = [
            place
            for place, p in enumerate(parameters)
            if str(p.type) == "Tensor" and not p.kwarg_only
        ]

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return cpu_version(self._op)

    def given(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        place = self._names.index(name) if name in self._names else len(args)
        return args[place] if place < len(args) else kwargs.get(name)

    def arguments(self, args: Any, kwargs: dict[str, Any]) -> Arguments:
        return self.positional(args), keywords_on_cpu(kwargs)

    def positional(self, args: Any) -> list[Any]:
        cpu_args = [on_cpu(value) for value in args]
        if not self._takes_numbers:
            for place in self.tensor_places:
                if is_number(number := args[place]):
                    exact = torch.tensor(number, dtype=_EXACT[type(number)], device=CPU)
                    cpu_args[place] = exact.to(number_type(args, self.tensor_places, place))
        return cpu_args

    def compute(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Changes in place what the op does. Results for `out=` are returned, and not stored."""
        if self.outs:
            # The CPU may resize these, which an alias would not survive.
            kwargs = kwargs | {name: _map(torch.empty_like, kwargs[name]) for name in self.outs}
        if self.is_random and "generator" in self._names:
            place = self._names.index("generator")
            if place < len(args):
                args = [*args[:place], randomness.generator(), *args[place + 1 :]]
            else:
                kwargs = kwargs | {"generator": randomness.generator()}
        if not (self._is_widened and _has_half(args)):
            try:
                result = self._function(*args, **kwargs)
                return [kwargs[name] for name in self.outs] if self.outs else result
            except RuntimeError as error:
                if not _has_half([*args, *kwargs.values()]):
                    raise self._explained(error) from None
        try:
            return self._compute_widened(args, kwargs)
        except RuntimeError as error:
            raise self._explained(error) from None

    def _compute_widened(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        wide_args = [_map(_widen, value) for value in args]
        wide_kwargs = {name: _map(_widen, value) for name, value in kwargs.items()}
        result = self._function(*wide_args, **wide_kwargs)
        for name in self._written:
            sides = self.given(name, args, kwargs), self.given(name, wide_args, wide_kwargs)
            for narrow, wide in zip(*map(leaves, sides), strict=True):
                if narrow is not wide and name not in self.outs:
                    narrow.copy_(wide)
        return [wide_kwargs[name] for name in self.outs] if self.outs else result

    def _explained(self, error: RuntimeError) -> Exception:
        """Any other error, such as a bad index, is the caller's and would come on a GPU too."""
        if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(str(error)):
            reason = str(error).partition("\n")[0].partition(". ")[0]
            return refuse(f"the op {self._op}", f"its CPU version says: {reason}")
        return error


_EXACT = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def is_number(value: Any) -> bool:
    """PyTorch wraps the 2 of `x * 2` in a tensor, and unwraps it again for Python."""
    return type(value) in _EXACT


def number_type(args: Any, tensor_places: list[int], place: int) -> Any:
    """That of a tensor which stands for the number, and leaves the result's type as it was."""
    for other in reversed(tensor_places):
        if isinstance(args[other], torch.Tensor):
            return torch.result_type(args[other], args[place])
    return _EXACT[type(args[place])]


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    return [function(each) for each in value] if type(value) is list else function(value)


def _has_half(values: list[Any]) -> bool:
    for value in values:
        if getattr(value, "dtype", None) in _WIDER or (type(value) is list and _has_half(value)):
            return True
    return False


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    return value.to(_WIDER[value.dtype]) if getattr(value, "dtype", None) in _WIDER else value
