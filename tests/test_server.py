"""The HTTP service, called in process."""

import asyncio
import shutil
from pathlib import Path

import httpx2
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import dglsess
from dglsess import Recommender
from dglsess.server import batcher, create_app

SESSION = [
    {"item": "sku-1"},
    {"item": "sku-2", "behavior": "cart", "time": "2026-01-05T10:00:00Z", "context": {"device": "mobile"}},
]


@pytest.fixture
def app(run):
    return create_app(shutil.copytree(run.path, Path("live").absolute()))


@pytest.fixture
def client(app):
    return TestClient(app)


def post_concurrently(app, bodies):
    async def post_all():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test") as client:
            return await asyncio.gather(*(client.post("/recommend", json=body) for body in bodies))

    return asyncio.run(post_all())


def test_server_answers_as_recommend_does(client, run):
    options = {"k": 3, "exclude": ["sku-20"], "exclude_seen": True, "candidates": [f"sku-{i}" for i in range(50)]}
    expected = Recommender(run).recommend(SESSION, explain=True, **options).describe()
    assert (
        client.post("/recommend", json={"events": SESSION, "explain": True, **options}).json() | {"session": None}
        == expected
    )
    assert client.post("/recommend", json={"events": []}).json()["popular"]
    ignored = [{"item": "sku-1", "behavior": "wish"}]
    assert client.post("/recommend", json={"events": ignored}).json()["ignored_events"] == ignored
    assert 'dglsess_request_seconds_count{status="200"} 3.0' in client.get("/metrics").text
    assert "maxItems" in str(client.get("/openapi.json").json()["paths"]["/recommend"])


def test_concurrent_requests_are_batched_and_keep_their_own_answers(app, client, run):
    bodies = [{"events": [{"item": f"sku-{i}"}, {"item": f"new-{i}"}], "k": i + 1} for i in range(30)]
    for body, response in zip(bodies, post_concurrently(app, bodies), strict=True):
        assert response.json()["items"] == Recommender(run).recommend(**body).items
    assert "dglsess_batch_size_count 1.0" in client.get("/metrics").text


@pytest.mark.parametrize(
    ("request_parts", "status"),
    [
        ({"json": {"events": SESSION, "k": 1001}}, 422),
        ({"json": {"events": SESSION * 501}}, 422),
        ({"json": {"events": [{"item": "sku-1", "time": "soon"}]}}, 422),
        ({"json": {"events": SESSION, "top": 3}}, 422),
        ({"content": b"\xff{"}, 422),
        ({"content": b" " * 1_000_001}, 413),
        ({"content": iter([b" " * 600_000] * 2)}, 413),
    ],
)
def test_limits_and_bad_requests(client, request_parts, status):
    response = client.post("/recommend", **request_parts)
    assert (response.status_code, type(response.json()["detail"])) == (status, str)


def test_a_full_queue_gets_503(app, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_QUEUE", 4)
    assert [r.status_code for r in post_concurrently(app, [{"events": SESSION}] * 6)] == [200] * 4 + [503] * 2


scalars = (
    st.none()
    | st.text(max_size=5)
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from(["sku-1", "cart", "nan", "0001-01-01"])
)
events = st.fixed_dictionaries(
    {"item": st.sampled_from(["sku-1", "x", 7])},
    optional={
        "behavior": st.sampled_from(["cart", ""]),
        "time": scalars,
        "context": st.dictionaries(st.just("device"), scalars),
    },
)


@settings(max_examples=150)
@given(
    st.fixed_dictionaries({"events": st.lists(events, max_size=4)}, optional={"exclude": st.lists(scalars, max_size=1)})
)
def test_no_request_causes_a_server_error(client, body):
    response = client.post("/recommend", json=body)
    assert response.status_code == 422 or len(response.json()["items"]) == 20


def test_a_new_run_takes_over_and_a_damaged_one_does_not(app, client, shop):
    live = app.state.live
    dglsess.train("pop", shop, "live", overwrite=True)
    weights = next(Path("live").glob("*/weights.safetensors"))
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-5])
    live.refresh()
    assert client.get("/health").json()["model"] == "hicg"
    assert "damaged" in client.get("/health").json()["swap_error"]
    assert client.post("/recommend", json={"events": SESSION}).status_code == 200

    weights.write_bytes(whole)
    live.refresh()
    assert client.get("/health").json().items() >= {"model": "pop", "swap_error": None}.items()
