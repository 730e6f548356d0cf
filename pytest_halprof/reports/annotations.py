"""GitHub Actions' workflow commands, which put a failure beside its line in the diff."""

import posixpath
from collections.abc import Iterator
from itertools import zip_longest

from pytest_halprof.model.measured import Site
from pytest_halprof.model.names import split_test_id
from pytest_halprof.model.results import Profile, Results
from pytest_halprof.reports.failure import how_to_accept
from pytest_halprof.reports.lines import title
from pytest_halprof.reports.standing import causes, offending_sites, ranked
from pytest_halprof.text import printable

_MOST_SHOWN = 10
"""GitHub drops a step's further errors."""
_MOST_BYTES = 4096
"""GitHub cuts a message at so many UTF-16 units, which are never more than its bytes."""
_CUT = "\n... The log has the rest."
_IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTY = _IN_MESSAGE | {":": "%3A", ",": "%2C"}


def render_annotations(results: Results, root: str) -> list[str]:
    """`root` is the project's folder within the repository. Each test's first line comes first."""
    failed = [profile for profile in ranked(results.tests) if profile.failures]
    by_test = [list(_of_test(profile, root)) for profile in failed[:_MOST_SHOWN]]
    return [line for rank in zip_longest(*by_test) for line in rank if line][:_MOST_SHOWN]


def _of_test(profile: Profile, root: str) -> Iterator[str]:
    sites = [site for site in offending_sites(profile) if not posixpath.isabs(site.file)]
    message = _message(profile).translate(str.maketrans(_IN_MESSAGE))
    for site in sites or [Site(split_test_id(profile.id)[0], profile.line or 1)]:
        properties = {
            "file": posixpath.normpath(posixpath.join(root, site.file)),
            "line": str(site.line),
            "title": f"halprof: {title(profile.id, profile.label)}",
        }
        escape = str.maketrans(_IN_PROPERTY)
        listed = (f"{key}={printable(text).translate(escape)}" for key, text in properties.items())
        yield f"::error {','.join(listed)}::{message}"


def _message(profile: Profile) -> str:
    """The causes give way, so that the command to accept them is always there."""
    text = causes(profile)
    end = "".join(f"\n{printable(line)}" for line in how_to_accept(profile))
    if len((text + end).encode()) <= _MOST_BYTES:
        return text + end
    room = max(_MOST_BYTES - len((_CUT + end).encode()), 0)
    return text.encode()[:room].decode(errors="ignore") + _CUT + end
