"""The one mapping between ids and indices."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from dglsess.data.ids import WHITESPACE, parse_id, strip_zero_fraction, validate_exact_float


class Vocabulary:
    """Distinct ids, indexed from 0 in the given order. It is immutable.

    Example:
        >>> vocabulary = Vocabulary(["a", "007"])
        >>> indices, unknown_ids = vocabulary.encode(["007", "7", "a", "7"])
        >>> indices.tolist(), unknown_ids
        ([1, 2, 0, 2], ['7'])
    """

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = list(ids)
        self._id_to_index = {id_: index for index, id_ in enumerate(self.ids)}

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __contains__(self, id_: object) -> bool:
        return id_ in self._id_to_index

    def get_index(self, id_: str, default: int = -1) -> int:
        """Return the index of `id_`, or `default` if it is unknown."""
        return self._id_to_index.get(id_, default)

    def encode(self, ids: Iterable[str]) -> tuple[np.ndarray, list[str]]:
        """Return the index of each id, and the unknown ids. Those are indexed after the vocabulary, in order."""
        known, unknown = self._id_to_index, dict[str, int]()
        indices = [known[id_] if id_ in known else unknown.setdefault(id_, len(known) + len(unknown)) for id_ in ids]
        return np.array(indices, dtype=np.int32), list(unknown)

    def decode(self, indices: np.ndarray) -> np.ndarray:
        """Return an object array of the ids at `indices`. An index past the vocabulary gives the last id."""
        return self._id_array.take(indices, mode="clip")

    def resolve_id(self, value: Any, keep_ids: Iterable[str] = ()) -> str | None:
        """Parse a caller's id as the log was parsed that this vocabulary came from. Return None if it is missing.

        A known id is taken as it is. `12345.0` means `12345` unless the vocabulary has ids with a decimal point.
        """
        if isinstance(value, str) and (text := value if value in self else value.strip(WHITESPACE)) in self:
            return text
        validate_exact_float(value)
        if isinstance(value, float | np.floating) and str(value) in self:
            return str(value)
        parsed = parse_id(value, tuple(keep_ids))
        return parsed if parsed is None or "." not in parsed or self._has_decimal_ids else strip_zero_fraction(parsed)

    @cached_property
    def _id_array(self) -> np.ndarray:
        return np.array(self.ids, dtype=object)

    @cached_property
    def _has_decimal_ids(self) -> bool:
        return any(id_.replace(".", "", 1).isdecimal() for id_ in self.ids if "." in id_)
