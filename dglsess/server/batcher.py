"""Answering concurrent requests together."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from dglsess.recommender import Recommendation, Recommender, Request
from dglsess.server.messages import MAX_QUEUE

MAX_BATCH = 128
QUIET_TURNS = 3  # of the event loop, which take microseconds when it is idle


class Batcher:
    """A batch is whatever arrived while the one before was being scored, so a lone request hardly waits.

    Scoring runs on the event loop itself: a thread would only trade the interpreter lock back and forth.
    """

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self.waiting: list[tuple[Recommender, Request, asyncio.Future[Recommendation]]] = []
        self.on_batch = on_batch

    @property
    def is_full(self) -> bool:
        return len(self.waiting) >= MAX_QUEUE

    def submit(self, recommender: Recommender, request: Request) -> asyncio.Future[Recommendation]:
        loop = asyncio.get_running_loop()
        if not self.waiting:
            loop.call_soon(self._gather, 0, QUIET_TURNS)
        self.waiting.append((recommender, request, loop.create_future()))
        return self.waiting[-1][2]

    def _gather(self, seen: int, turns_left: int) -> None:
        """Let the loop turn while requests keep coming: a batch costs as much as ten more requests in it."""
        waiting = len(self.waiting)
        if waiting >= MAX_BATCH or (waiting == seen and not turns_left):
            self._flush()
        else:
            asyncio.get_running_loop().call_soon(
                self._gather, waiting, QUIET_TURNS if waiting > seen else turns_left - 1
            )

    def _flush(self) -> None:
        batch, self.waiting = self.waiting[:MAX_BATCH], self.waiting[MAX_BATCH:]
        if self.waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self.on_batch(len(batch))
        # A request is coded for one run, and around a swap a batch holds requests for two.
        groups = defaultdict(list)
        for recommender, request, future in batch:
            if not future.cancelled():
                groups[recommender].append((request, future))
        for recommender, group in groups.items():
            try:
                answers = recommender.answer([request for request, _ in group])
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)
            else:
                for (_, future), answer in zip(group, answers, strict=True):
                    future.set_result(answer)
