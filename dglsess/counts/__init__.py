"""Count tables over sessions and items."""
