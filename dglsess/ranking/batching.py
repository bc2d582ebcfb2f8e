"""Ranking many batches on two threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Lock

import torch

_thread_count_lock = Lock()


def map_batches[T](function: Callable[[slice], T], count: int, batch_size: int, overlap: bool = True) -> Iterator[T]:
    """Yield `function` of each slice of `count` elements, in order.

    With `overlap`, two batches run at once on half of torch's threads each, because NumPy's steps use only one.
    Each thread keeps its own memory, so training, where the peak is, does without.
    """
    batches = (slice(start, min(start + batch_size, count)) for start in range(0, count, batch_size))
    if not overlap or count <= batch_size:
        yield from map(function, batches)
        return
    with ThreadPoolExecutor(2) as pool:
        with _thread_count_lock:
            thread_count, barrier = torch.get_num_threads(), Barrier(2)
            list(pool.map(_set_thread_count, [max(thread_count // 2, 1)] * 2, [barrier] * 2))
            torch.set_num_threads(thread_count)  # threads that start later take the last value that any thread set
        yield from pool.map(function, batches, buffersize=3)


def _set_thread_count(thread_count: int, barrier: Barrier) -> None:
    torch.get_num_threads()  # a thread's first use of torch would otherwise undo the next line
    torch.set_num_threads(thread_count)
    barrier.wait()  # so that each worker makes one call
