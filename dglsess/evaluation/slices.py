"""Subsets of samples: by prefix length, by the prefix's behaviors, and by repeat against new labels."""

import numpy as np

from dglsess.data.health import find_repeat_labels
from dglsess.data.schema import Schema
from dglsess.data.sessions import Samples, Sessions

BAND_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 15, 20)  # the shortest prefix length of each band


def slice_by_length(samples: Samples) -> dict[str, np.ndarray]:
    """Return a mask over `samples` for each band of prefix lengths, such as '3', '10-14' or '20+'."""
    bands = {}
    for low, high in zip(BAND_STARTS, [*BAND_STARTS[1:], np.inf], strict=True):
        name = f"{low}+" if high == np.inf else str(low) if high == low + 1 else f"{low}-{high - 1}"
        bands[name] = (samples.length >= low) & (samples.length < high)
    return bands


def slice_by_behavior(sessions: Sessions, samples: Samples, schema: Schema) -> dict[str, np.ndarray]:
    """Return masks over `samples`, which point into `sessions`, for the behaviors of `schema`.

    One selects the prefixes of the chain behavior alone. The others, which may overlap, select those with a behavior.
    """
    start, slices = sessions.offsets[samples.session], {}
    for code, behavior in enumerate(schema.behaviors):
        events = np.flatnonzero(sessions.behavior == code)
        count = events.searchsorted(start + samples.length) - events.searchsorted(start)
        if behavior == schema.chain:
            slices[f"{behavior} only"] = count == samples.length
        else:
            slices[f"with {behavior}"] = count > 0
    return slices


def slice_by_label(sessions: Sessions, samples: Samples) -> dict[str, np.ndarray]:
    """Return the masks 'repeat' and 'new' over `samples`: whether the label is an item of its prefix in `sessions`."""
    is_repeat = find_repeat_labels(sessions, samples)
    return {"repeat": is_repeat, "new": ~is_repeat}
