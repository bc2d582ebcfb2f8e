"""From prefixes to DGL heterographs."""
