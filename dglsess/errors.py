"""The one exception that dglsess raises for input it cannot use."""

import difflib
from collections.abc import Iterable


class DglsessError(Exception):
    """Something the user can put right. The message says what was found and what to do."""


def build_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> DglsessError:
    """The error for a name that is not among `choices`, with the nearest one as a hint."""
    choices = list(choices)
    hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, choices, n=1))
    return DglsessError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
