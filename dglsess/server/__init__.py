"""The HTTP service: stateless, batched, and swapped to a new run without a dropped request."""

from dglsess.server.app import create_app, serve

__all__ = ["create_app", "serve"]
