"""A request's options, from a caller's raw ids to a batch's `ItemFilter`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

import numpy as np

from dglsess.data.requests import Coder, list_values
from dglsess.data.sessions import Sessions
from dglsess.errors import DglsessError, build_unknown_name_error
from dglsess.ranking.business_rules import BusinessRules
from dglsess.ranking.filters import ItemFilter, ItemMask, Restriction


class SimilarOptions(TypedDict, total=False):
    """The keyword arguments of `Recommender.similar`."""

    exclude: Iterable[str | int] | None
    candidates: Iterable[str | int] | None  # choose only among these
    filter: Mapping[str, Any] | None  # see `attribute_filter.py`
    max_per_attribute: Mapping[str, int] | None  # the most items that may share a value of each attribute
    fields: Sequence[str] | None  # the attributes to return for each item


class Options(SimilarOptions, total=False):
    """The keyword arguments of `Recommender.recommend`."""

    exclude_seen: bool  # leave out the session's own items
    pin: Iterable[str | int] | None  # these come first, if the other options allow them
    boost: Sequence[Mapping[str, Any]] | None  # each has a `filter` and a `factor`
    explain: bool


@dataclass(frozen=True)
class ItemSet:
    """Some of a caller's ids."""

    indices: np.ndarray  # of those in the catalog
    unknown_ids: dict[str, None]  # the others, sorted

    @classmethod
    def parse(cls, coder: Coder, values: Any, name: str) -> Self:
        """Parse one id, or any iterable of ids, given for the option `name`."""
        is_single = (
            isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
        )
        ids = filter(None, map(coder.parse_item, [values] if is_single else list_values(values, name)))
        indices, unknown_ids = coder.vocabulary.encode(ids)
        return cls(indices[indices < len(coder.vocabulary)].astype(np.int64), dict.fromkeys(sorted(unknown_ids)))


@dataclass(frozen=True)
class RequestOptions:
    """Validated `Options`."""

    k: int
    exclude: ItemSet | None = None
    exclude_seen: bool = False
    candidates: ItemSet | None = None
    explain: bool = False
    penalties: np.ndarray | None = None  # from `BusinessRules.parse_filter`
    boost_factors: np.ndarray | None = None  # from `BusinessRules.parse_boosts`
    pin: ItemSet | None = None  # its indices are distinct, in the caller's order
    limits: Mapping[str, int] = field(default_factory=dict)
    fields: tuple[str, ...] | None = None
    has_filter: bool = False  # otherwise `penalties` reflects only availability

    @property
    def needs_postprocessing(self) -> bool:
        """Whether the list may differ from the best `k` allowed items."""
        return self.boost_factors is not None or self.pin is not None or bool(self.limits)

    @classmethod
    def parse(cls, coder: Coder, rules: BusinessRules, k: int, options: Mapping[str, Any]) -> Self:
        """Validate `k` and `options`. Raises `DglsessError` for an unknown option or an invalid value."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise DglsessError(f"k must be an integer of at least 1, not {k!r}.")
        for name in options.keys() - Options.__optional_keys__:
            raise build_unknown_name_error("option", name, sorted(Options.__optional_keys__))
        exclude, candidates = options.get("exclude"), options.get("candidates")
        pin = None
        if (pinned_ids := options.get("pin")) is not None:
            if isinstance(pinned_ids, Mapping):
                raise DglsessError('pin takes a list of item ids such as ["42"], not an object.')
            pin = ItemSet.parse(coder, pinned_ids, "pin")
            pin = ItemSet(np.array(list(dict.fromkeys(pin.indices.tolist())), dtype=np.int64), pin.unknown_ids)
        return cls(
            min(int(k), len(coder.vocabulary) + 1000),
            None
            if exclude is None or (isinstance(exclude, list | tuple) and not exclude)
            else ItemSet.parse(coder, exclude, "exclude"),
            bool(options.get("exclude_seen")),
            None if candidates is None else ItemSet.parse(coder, candidates, "candidates"),
            bool(options.get("explain")),
            rules.parse_filter(options.get("filter")),
            rules.parse_boosts(options.get("boost")),
            pin,
            rules.parse_limits(options.get("max_per_attribute")),
            rules.parse_fields(options.get("fields")),
            bool(options.get("filter")),
        )


def build_item_filter(
    options: Sequence[RequestOptions],
    sessions: Sessions,
    unknown_ids: Sequence[Sequence[str]],
    item_count: int,
    empty_rows: Sequence[int],
    ignored_items: Mapping[int, np.ndarray],
) -> ItemFilter | None:
    """Return the filter of a batch, or None if it allows every item.

    Args:
        options: One for each of the `sessions`.
        unknown_ids: For each session, the ids of its item indices from `item_count` on.
        empty_rows: The sessions whose one event is only a placeholder.
        ignored_items: For each session with `exclude_seen`, the known items of its ignored events, if any.
    """
    groups = defaultdict(list)  # requests that share their options share their index arrays
    mask_groups: dict[int, tuple[list[int], np.ndarray]] = {}  # equal filters share one cached array
    for row, option in enumerate(options):
        if option.penalties is not None:
            mask_groups.setdefault(id(option.penalties), ([], option.penalties))[0].append(row)
        if option.exclude or option.candidates:
            groups[id(option)].append(row)
    excludes_seen = np.array([option.exclude_seen for option in options])
    if not (groups or mask_groups or empty_rows or excludes_seen.any()):
        return None
    excludes_seen[empty_rows] = True
    is_excluded, restrictions = excludes_seen[sessions.owner], []
    for event in ((sessions.item >= item_count) & ~is_excluded).nonzero()[0].tolist() if groups else ():
        row = sessions.owner[event]
        option, item_id = options[row], unknown_ids[row][sessions.item[event] - item_count]
        is_listed = option.exclude is not None and item_id in option.exclude.unknown_ids
        is_excluded[event] = is_listed or (
            option.candidates is not None and item_id not in option.candidates.unknown_ids
        )
    prefixes, items = [sessions.owner[is_excluded]], [sessions.item[is_excluded].astype(np.int64)]
    for row, indices in ignored_items.items():
        prefixes.append(np.full(len(indices), row))
        items.append(indices)
    for rows in groups.values():
        option = options[rows[0]]
        if option.exclude:
            prefixes.append(np.repeat(rows, len(option.exclude.indices)))
            items.append(np.tile(option.exclude.indices, len(rows)))
        if option.candidates:
            restrictions.append(Restriction(np.array(rows), option.candidates.indices))
    masks = [ItemMask(np.array(rows), penalties) for rows, penalties in mask_groups.values()]
    return ItemFilter(np.concatenate(prefixes), np.concatenate(items), restrictions, masks, item_count)
