"""Makes users' text safe to store and to print."""

import hashlib
import re

_LONGEST_STORED = 200
# GitHub Actions obeys a line of its log that starts with `::` or holds `##[`.
_CI_COMMAND = re.compile(r"^ *:(?=:)|##\[")


def storable(text: str) -> str:
    """`text` as valid Unicode of bounded length. Long texts stay distinct by a digest."""
    encoded = text.encode("utf-8", "backslashreplace")
    valid = encoded.decode()
    if len(valid) <= _LONGEST_STORED:
        return valid
    digest = hashlib.sha256(encoded).hexdigest()[:16]
    return f"{valid[: _LONGEST_STORED - len(digest) - 3]}...{digest}"


def printable(text: str) -> str:
    """`text` on one line, with control characters and escape codes spelled out."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return _CI_COMMAND.sub(lambda found: f"{found[0][:-1]}\\x{ord(found[0][-1]):x}", text)


def printable_lines(text: str) -> str:
    """Another program's output, made printable line by line."""
    return "\n".join(map(printable, text.expandtabs().rstrip().split("\n")))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
