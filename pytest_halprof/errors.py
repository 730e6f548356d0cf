"""The errors that we raise. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class HalprofError(Exception):
    """Base class of every error that pytest-halprof raises."""


class UsageError(HalprofError, ValueError):
    """An argument, marker or setting is wrong."""


class FileError(HalprofError):
    """A baseline or results file cannot be read or written."""


class HookError(HalprofError):
    """A device library cannot be observed completely."""


class CommandError(HalprofError):
    """A program that was to be measured failed, or gave no profile."""


class VirtualGpuError(HalprofError):
    """The virtual GPU cannot start, or cannot compute something."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence with the choices that are near `word`, or else with the first few."""
    known = list(dict.fromkeys(choices))
    same_letters = [choice for choice in known if choice.lower() == word.lower()]
    if near := same_letters or get_close_matches(word, known):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    if not known:
        return "There are none."
    shown = ", ".join(map(repr, known[:12]))
    return f"Choose from {shown}{', ...' if len(known) > 12 else '.'}"
