"""SIGTERM and SIGHUP as exceptions, so that drafts, locks and temporary files are deleted."""

import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def handle_termination() -> Iterator[None]:
    """Unwind the block on a termination signal, and exit with status 128 plus the signal's number.

    Ctrl-C still raises KeyboardInterrupt. Each of the signals also cancels a running DuckDB query.
    A signal that is ignored, as under `nohup`, or that already has a handler is left unchanged.
    """
    received: list[int] = []

    def raise_exit(number: int, frame: FrameType | None) -> None:
        is_unwinding = bool(received) and sys.exception() is not None
        received.append(number)
        if not is_unwinding:  # a repeated signal must not interrupt the cleanup
            _cancel_queries(frame)
            raise SystemExit(128 + number)

    def raise_keyboard_interrupt(number: int, frame: FrameType | None) -> None:
        _cancel_queries(frame)
        raise KeyboardInterrupt

    handlers = {signal.SIGINT: raise_keyboard_interrupt} | dict.fromkeys(TERMINATION_SIGNALS, raise_exit)
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handler)
        for number, handler in handlers.items()
        if is_main_thread and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
        if received:  # DuckDB replaces the handler's exception with its own
            raise SystemExit(128 + received[0])


def _cancel_queries(frame: FrameType | None) -> None:
    """Interrupt the query of each `Database` on the call stack of `frame`.

    DuckDB delays a signal handler's exception until its worker threads finish their tasks, which can take minutes.
    """
    database_class = getattr(sys.modules.get("dglsess.ingestion.database"), "Database", None)
    if database_class is None:  # not imported, so no query is running
        return
    for caller, _ in traceback.walk_stack(frame):
        for value in caller.f_locals.values():
            if type(value) is database_class:
                with suppress(sys.modules["duckdb"].ConnectionException):  # already closed
                    value.connection.interrupt()
