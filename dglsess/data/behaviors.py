"""What a behavior's name says about it."""

import re
from collections.abc import Mapping

VIEW_PATTERN = re.compile(r"(?<!re)view|click|detail|^i?pv$|^pdp$")
# A view of a list or of the cart is not a view of an item.
NON_VIEW_PATTERN = re.compile(
    r"cart|basket|bag\b|buy|purchas|order|transaction|checkout|pay|refund|wish|fav|like|list|impression|promo|search"
    r"|categor|collection|^add|added|remove|review"
)
MIN_VIEW_FRACTION = 0.1  # of the most frequent behavior's events; rarer views yield to a name that is not recognized


def is_view(behavior: str) -> bool:
    """Return whether a lowercase name means the view of an item, as `view_item` and `product viewed` do."""
    return bool(VIEW_PATTERN.search(behavior)) and not NON_VIEW_PATTERN.search(behavior)


def is_recognized_behavior(behavior: str) -> bool:
    """Return whether a lowercase name is one that shops give a behavior."""
    return bool(VIEW_PATTERN.search(behavior) or NON_VIEW_PATTERN.search(behavior))


def select_view_behavior(event_counts: Mapping[str, int]) -> str:
    """Return the behavior that stands for views: the most frequent name for a view, or else the most frequent."""
    names = sorted(event_counts, key=lambda name: (-event_counts[name], name))
    view = next(filter(is_view, names), names[0])
    is_rare = event_counts[view] < MIN_VIEW_FRACTION * event_counts[names[0]]
    return names[0] if is_rare and not is_recognized_behavior(names[0]) else view
