"""A pretend GPU with one stream, so that the tutorial needs no real one."""

import threading

_stream = threading.Lock()


def begin_capture() -> None:
    _stream.acquire()


def end_capture() -> None:
    _stream.release()


def synchronize() -> None:
    """Waits for the stream. A real driver would not give up after two minutes."""
    if not _stream.acquire(timeout=120):
        raise TimeoutError("the stream never became idle")
    _stream.release()
