"""One file a model, and one registry."""
