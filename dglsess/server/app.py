"""The routes."""

import asyncio
import gc
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from dglsess.errors import DglsessError
from dglsess.recommender import Event, Recommendation
from dglsess.server.batcher import Batcher
from dglsess.server.live import LiveRun
from dglsess.server.messages import MAX_BODY_BYTES, MAX_QUEUE, Answer, Health, Problem, RecommendRequest, SimilarRequest
from dglsess.version import __version__

ANSWER_FIELDS = tuple(Answer.model_fields)
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)
SIMILAR_THREAD_COUNT = 2  # more threads would contend with the event loop for the interpreter lock

type Submit = Callable[[bytes], Awaitable[Recommendation]]


class QueueFullError(Exception):
    """`MAX_QUEUE` requests are already waiting."""


def create_app(
    run: str | os.PathLike[str], device: str = "cpu", items: str | os.PathLike[str] | None = None
) -> FastAPI:
    """Return the ASGI app for the run at this path.

    `items` is an item table that replaces the run's own, and is reloaded when it changes. Both are loaded at once, so
    an invalid one raises `DglsessError` here.
    """
    live, registry = LiveRun(Path(run), device, items), prometheus.CollectorRegistry()
    seconds = prometheus.Histogram(
        "dglsess_request_seconds", "POST /recommend", ["status"], buckets=LATENCY_BUCKETS, registry=registry
    )
    similar_seconds = prometheus.Histogram(
        "dglsess_similar_seconds", "POST /similar", ["status"], buckets=LATENCY_BUCKETS, registry=registry
    )
    batcher = Batcher(prometheus.Summary("dglsess_batch_size", "Requests scored together", registry=registry).observe)
    prometheus.Gauge("dglsess_queue_length", "Requests waiting", registry=registry).set_function(
        lambda: len(batcher.waiting)
    )
    failing = prometheus.Gauge("dglsess_swap_failing", "1 while the run on disk cannot take over", registry=registry)
    failing.set_function(lambda: live.swap_error is not None)
    prometheus.Gauge(
        "dglsess_table_reload_failing", "1 while the item table on disk cannot be loaded", registry=registry
    ).set_function(lambda: live.table_error is not None)
    prometheus.ProcessCollector(registry=registry)

    @asynccontextmanager
    async def run_watcher(app: FastAPI) -> AsyncIterator[None]:
        watcher = asyncio.create_task(live.watch())
        yield
        watcher.cancel()

    app = FastAPI(title="dglsess", version=__version__, lifespan=run_watcher)
    app.state.live, app.state.batcher = live, batcher

    similar_executor = ThreadPoolExecutor(SIMILAR_THREAD_COUNT, "dglsess-similar")
    similar_slots = asyncio.Semaphore(MAX_QUEUE)

    def submit_recommend(body: bytes) -> Awaitable[Recommendation]:
        if batcher.is_full:
            raise QueueFullError
        recommender, options = live.recommender, vars(RecommendRequest.model_validate_json(body)).copy()
        events = [Event(event.item, event.behavior, event.time, event.context) for event in options.pop("events")]
        return batcher.submit(recommender, recommender.request(events, **options))

    async def submit_similar(body: bytes) -> Recommendation:
        if similar_slots.locked():
            raise QueueFullError
        find_similar = partial(live.recommender.similar, **vars(SimilarRequest.model_validate_json(body)))
        async with similar_slots:
            return await asyncio.get_running_loop().run_in_executor(similar_executor, find_similar)

    # The body is read by hand so that its size is checked first; the schema is then declared by hand too.
    @app.post("/recommend", **_describe_route(RecommendRequest))
    async def recommend(request: Request) -> Response:
        """The next items for a session."""
        return await _handle_request(request, submit_recommend, seconds)

    # The route above documents it. This plain one is found first, and skips machinery that it has no use for.
    app.router.routes.insert(0, Route("/recommend", recommend, methods=["POST"], include_in_schema=False))

    @app.post("/similar", **_describe_route(SimilarRequest))
    async def similar(request: Request) -> Response:
        """The items most similar to one item."""
        return await _handle_request(request, submit_similar, similar_seconds)

    @app.get("/health")
    async def health() -> Health:
        run = live.recommender.run
        return Health(
            status="ok",
            model=run.name,
            items=len(run.items),
            version=live.version,
            swap_error=live.swap_error,
            table_version=live.table_version,
            table_error=live.table_error,
        )

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    return app


def serve(
    run: str | os.PathLike[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    device: str = "cpu",
    items: str | os.PathLike[str] | None = None,
) -> None:
    app = create_app(run, device, items)
    gc.freeze()  # a full collection would otherwise walk all of torch's objects, and stall every request
    uvicorn.run(app, host=host, port=port, access_log=False, proxy_headers=False)


async def _handle_request(request: Request, submit: Submit, seconds: prometheus.Histogram) -> Response:
    started = time.perf_counter()
    status, content = await _compute_response(request, submit)
    seconds.labels(status).observe(time.perf_counter() - started)
    return Response(to_json(content), status, media_type="application/json")


async def _compute_response(request: Request, submit: Submit) -> tuple[int, dict[str, Any]]:
    """Return the status code and the JSON content."""
    body = await _read_limited_body(request)
    if body is None:
        return 413, {"detail": f"The body is over the limit of {MAX_BODY_BYTES:,} bytes."}
    try:
        result = await submit(body)
    except QueueFullError:
        return 503, {"detail": "Too many requests are waiting. Try again shortly."}
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in error.errors(include_input=False)[:5]
        )
        return 422, {"detail": "; ".join(problems)}
    except DglsessError as error:
        return 422, {"detail": str(error)}
    return 200, {name: value for name in ANSWER_FIELDS if (value := getattr(result, name)) is not None}


async def _read_limited_body(request: Request) -> bytes | None:
    """Return None as soon as the body exceeds `MAX_BODY_BYTES`."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    with suppress(ClientDisconnect):
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return None
    return bytes(body)


def _describe_route(body_model: type[BaseModel]) -> dict[str, Any]:
    """Return the OpenAPI arguments of a route that takes `body_model` and returns an `Answer`."""
    schema = body_model.model_json_schema()
    content = {"application/json": {"schema": _inline_references(schema, schema.pop("$defs", {}))}}
    return {
        "response_model": Answer,
        "responses": {status: {"model": Problem} for status in (413, 422, 503)},
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def _inline_references(schema: Any, definitions: dict[str, Any]) -> Any:
    """Replace each `$ref`, which would not resolve once `schema` is nested in the OpenAPI document."""
    if isinstance(schema, list):
        return [_inline_references(value, definitions) for value in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inline_references(definitions[schema["$ref"].removeprefix("#/$defs/")], definitions)
    return {key: _inline_references(value, definitions) for key, value in schema.items()}
