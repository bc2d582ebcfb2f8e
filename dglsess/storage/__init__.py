"""Atomic writes, locks, format versions and migrations."""
