"""What is known of items apart from their events: attributes and availability."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from dglsess.data.ragged import compute_offsets, concat_ranges, get_segment_ids
from dglsess.data.vocabulary import Vocabulary

type AttributeType = Literal["category", "list", "number", "text"]


@dataclass(frozen=True)
class Attribute:
    """One column of a catalog, as a ragged array: a row has no value, one, or in a `list` several.

    Example:
        >>> Attribute.from_values("list", [["a", "b"], None, ["b"]]).get_value(2)
        ['b']
    """

    type: AttributeType
    offsets: np.ndarray  # [rows + 1]
    data: np.ndarray  # [values] float64 for a number, and otherwise int32 indices into `labels`
    labels: list[str] = field(default_factory=list, repr=False)
    is_from_log: bool = False  # then an item's value is known only from its first event on
    is_feature: bool = True  # false for a column that only filters and `fields` may read, such as the stock

    @classmethod
    def from_values(cls, type: AttributeType, values: Sequence[Any], is_from_log: bool = False) -> Self:
        """Build a column from each row's value: None, a float, a string, or for a `list` a list of strings."""
        rows = [[] if value is None else value if type == "list" else [value] for value in values]
        flat = [value for row in rows for value in row]
        data, labels = (np.array(flat, dtype=np.float64), []) if type == "number" else Vocabulary([]).encode(flat)
        return cls(type, compute_offsets(np.array([len(row) for row in rows], np.int64)), data, labels, is_from_log)

    @cached_property
    def rows(self) -> np.ndarray:
        """[values] The row of each value."""
        return get_segment_ids(np.diff(self.offsets))

    @cached_property
    def first_values(self) -> np.ndarray:
        """[rows + 1] Each row's first value; NaN or -1 if it has none. The last entry serves row -1."""
        values = np.full(len(self.offsets), np.nan if self.type == "number" else -1, dtype=self.data.dtype)
        values[self.rows[::-1]] = self.data[::-1]
        return values

    def get_value(self, row: int) -> Any:
        """Return a row's value in the form that `from_values` takes. Row -1 has none."""
        data = self.data[self.offsets[row] : self.offsets[row + 1]].tolist() if row >= 0 else []
        values = data if self.type == "number" else [self.labels[index] for index in data]
        return values if self.type == "list" else next(iter(values), None)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the column of `rows`, without unused labels. Row -1 gives no value."""
        lengths = np.append(np.diff(self.offsets), 0)[rows]
        data, labels = self.data[concat_ranges(self.offsets[rows], lengths)], self.labels
        if self.type != "number":
            used, data = np.unique(data, return_inverse=True)
            data, labels = data.astype(np.int32), [labels[index] for index in used.tolist()]
        return replace(self, offsets=compute_offsets(lengths), data=data, labels=labels)


@dataclass(frozen=True)
class Catalog:
    """Items with their attributes. Its rows are in no relation to a dataset's or a model's item indices."""

    ids: list[str] = field(repr=False)
    attributes: dict[str, Attribute]
    is_listed: np.ndarray = field(repr=False)  # [rows] the item is in the item table, not only in the log
    is_available: np.ndarray = field(repr=False)  # [rows]
    source: Mapping[str, Any] = field(default_factory=dict)  # how the table was read, to read a new one alike

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.ids)

    @property
    def features(self) -> dict[str, Attribute]:
        """The attributes that may influence a score."""
        return {name: attribute for name, attribute in self.attributes.items() if attribute.is_feature}

    def find_rows(self, ids: Iterable[str]) -> np.ndarray:
        """Return the row of each id, or -1."""
        rows = self.vocabulary.encode(ids)[0]
        return np.where(rows < len(self), rows, -1)

    def restrict_to_seen(self, seen_ids: Iterable[str]) -> Self:
        """Return what is known once exactly `seen_ids` have had an event: the table, and the log's values of those."""
        is_seen = np.zeros(len(self) + 1, dtype=bool)
        is_seen[self.find_rows(seen_ids)] = True
        rows = np.flatnonzero(self.is_listed | is_seen[:-1])
        attributes = {
            name: attribute.select_rows(np.where(is_seen[rows], rows, -1) if attribute.is_from_log else rows)
            for name, attribute in self.attributes.items()
        }
        ids = [self.ids[row] for row in rows.tolist()]
        return type(self)(ids, attributes, self.is_listed[rows], self.is_available[rows], self.source)

    def describe(self, log_ids: Sequence[str]) -> dict[str, Any]:
        """Return each attribute's type and counts, and how many of the log's items the item table lists."""
        rows = self.find_rows(log_ids)
        listed_count, covered_count = int(self.is_listed.sum()), int(self.is_listed[rows[rows >= 0]].sum())
        return {
            "id_column": self.source.get("id_column"),
            "table_items": listed_count,
            "log_items": len(log_ids),
            "covered_items": covered_count,
            "table_only_items": listed_count - covered_count,
            "unavailable_items": int((~self.is_available).sum()),
            "availability_columns": list(self.source.get("availability", [])),
            "attributes": {
                name: {
                    "type": "id" if self.source.get("types", {}).get(name) == "id" else attribute.type,
                    "source": "log" if attribute.is_from_log else "table",
                    "is_feature": attribute.is_feature,
                    "items": int(np.count_nonzero(np.diff(attribute.offsets))),
                    "distinct_values": len(attribute.labels) or len(np.unique(attribute.data)),
                }
                for name, attribute in self.attributes.items()
            },
        }

    def to_stored(self) -> dict[str, np.ndarray]:
        """Return its arrays under their stored keys. The array `json` holds the ids, names and labels."""
        columns, arrays = [], {"listed": self.is_listed, "available": self.is_available}
        for index, (name, attribute) in enumerate(self.attributes.items()):
            columns.append(
                {
                    "name": name,
                    "type": attribute.type,
                    "from_log": attribute.is_from_log,
                    "is_feature": attribute.is_feature,
                    "labels": attribute.labels,
                }
            )
            arrays |= {f"offsets{index}": attribute.offsets, f"data{index}": attribute.data}
        description = json.dumps({"ids": self.ids, "attributes": columns, "source": dict(self.source)})
        return arrays | {"json": np.frombuffer(description.encode(), dtype=np.uint8)}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Invert `to_stored`."""
        stored = json.loads(arrays["json"].tobytes())
        attributes = {
            column["name"]: Attribute(
                column["type"],
                arrays[f"offsets{index}"],
                arrays[f"data{index}"],
                column["labels"],
                column["from_log"],
                column["is_feature"],
            )
            for index, column in enumerate(stored["attributes"])
        }
        return cls(stored["ids"], attributes, arrays["listed"], arrays["available"], stored["source"])
