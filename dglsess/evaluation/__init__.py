"""From scores to ranks, metrics, slices, intervals, comparisons and plots."""
