"""From clean events to a dataset: the split, the samples and the health summary."""
