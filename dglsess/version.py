"""The version of dglsess."""

__version__ = "0.1.0"
