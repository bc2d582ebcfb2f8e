"""How long jobs report on themselves. The library prints nothing; the CLI draws these reports."""

from collections.abc import Callable

type Progress = Callable[[str, int, int], None]
"""Called with the task's name, the work done so far and the total."""


def silent(task: str, done: int, total: int) -> None:
    """The default `Progress`."""
