"""From a raw log to a `Dataset` of flat arrays. Nothing here needs torch or DGL."""
