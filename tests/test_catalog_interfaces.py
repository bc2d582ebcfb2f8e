"""The item table, its rules and `similar`, through the CLI and HTTP."""

import asyncio
import csv
import json
import logging
import shlex
import shutil
import threading
from pathlib import Path

import duckdb
import httpx2
import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient
from helpers import as_text

import dglsess
from dglsess import Recommendation, Recommender
from dglsess.data.catalog import Attribute, Catalog
from dglsess.ingestion.item_table import reload_item_table
from dglsess.recommendation_export import write_recommendations
from dglsess.server import app as app_module
from dglsess.server import create_app
from dglsess_cli.main import main

EVENTS = [{"item": "sku-1"}, {"item": "sku-2"}]
RULES = {
    "filter": {"price": {"gte": 20}},
    "max_per_attribute": {"brand": 2},
    "pin": ["sku-42"],
    "boost": [{"filter": {"brand": "b3"}, "factor": 50}],
    "fields": ["brand", "price"],
}


def write_item_table(path, item_count=100, unavailable=()):
    rows = [
        [f"sku-{i}", f"=[bold]Lamp {i}[/bold] series{i % 7}", f"b{i % 5}", i + 0.5, f"sku-{i}" not in unavailable]
        for i in range(item_count)
    ]
    Path(path).write_text(as_text(rows, ["item_id", "title", "brand", "price", "available"]))
    return Path(path).absolute()


def invoke_cli(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def get_items(client, **options):
    response = client.post("/recommend", json={"events": EVENTS, **options})
    assert response.status_code == 200, response.text
    return response.json()["items"]


def poll_until_stable(app):
    app.state.live.refresh()
    app.state.live.refresh()


@pytest.fixture(scope="module")
def catalog_dataset(shop_log, tmp_path_factory):
    directory = tmp_path_factory.mktemp("catalog")
    return dglsess.preprocess(shop_log, directory / "dataset", items=write_item_table(directory / "items.csv"))


@pytest.fixture(scope="module")
def catalog_run(catalog_dataset):
    return dglsess.train("hicg", catalog_dataset, catalog_dataset.path.parent / "run", epochs=1, dim=8)


@pytest.fixture
def app(catalog_run):
    return create_app(shutil.copytree(catalog_run.path, Path("live").absolute()), items=write_item_table("items.csv"))


@pytest.fixture
def client(app):
    return TestClient(app)


def test_cli_and_http_apply_the_same_rules_as_python(catalog_run, client):
    expected = Recommender(catalog_run).recommend(EVENTS, 6, **RULES).describe()
    assert expected["items"][0] == "sku-42"
    flags = (
        f"--filter '{json.dumps(RULES['filter'])}' --max-per-attribute brand=2 --pin sku-42 "
        f"--boost '{json.dumps(RULES['boost'][0])}' --fields brand,price"
    )
    assert json.loads(invoke_cli(f"recommend {catalog_run.path} sku-1 sku-2 -k 6 {flags} --json").stdout) == expected
    assert client.post("/recommend", json={"events": EVENTS, "k": 6, **RULES}).json() | {"session": None} == expected


def test_cli_and_http_return_the_same_similar_items_as_python(catalog_run, client):
    options = {"filter": {"brand": "b2"}, "fields": ["brand"], "exclude": ["sku-2"]}
    expected = Recommender(catalog_run).similar("sku-1", 3, **options).describe()
    assert expected["fields"] == [{"brand": "b2"}] * 3
    line = (
        f"""similar {catalog_run.path} sku-1 -k 3 --filter '{{"brand": "b2"}}' --field brand --exclude sku-2 --json"""
    )
    assert json.loads(invoke_cli(line).stdout) == expected
    assert client.post("/similar", json={"item": "sku-1", "k": 3, **options}).json() | {"session": None} == expected


@pytest.mark.parametrize("command", ["recommend", "recommend --explain", "similar"])
def test_cli_shows_titles_literally_for_items_of_a_newer_table(catalog_run, command):
    write_item_table("newer.csv", item_count=102)
    result = invoke_cli(f"{command} {catalog_run.path} sku-100 --items newer.csv --candidate sku-101 --field price")
    assert all(text in result.stdout for text in ("sku-101", "=[bold]Lamp 101[/bold]", "101.5"))


def test_cli_writes_fields_for_a_log(catalog_run):
    Path("log.csv").write_text("session_id,item_id\na,sku-1\nb,sku-2\n")
    invoke_cli(f"recommend {catalog_run.path} --input log.csv -k 1 --pin sku-7 --fields title,price -o out.csv")
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [(row["title"], row["price"]) for row in rows] == [("'=[bold]Lamp 7[/bold] series0", "7.5")] * 2


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("answer_count", [0, 1])
def test_export_handles_missing_values_lists_and_name_collisions(suffix, answer_count):
    tags = ['a, "b"', "c\\\n]", "NULL"]
    values = {"Score": ("number", [1.5, None]), "tags": ("list", [tags, []]), "brand": ("category", [None, None])}
    attributes = {name: Attribute.from_values(*arguments) for name, arguments in values.items()}
    fields = [{name: attribute.get_value(row) for name, attribute in attributes.items()} for row in range(2)]
    answers = [Recommendation(["a", "b"], [2, 1], fields=fields)] * answer_count
    write_recommendations(answers, f"out.{suffix}", list(values), Catalog(["a", "b"], attributes, None, None))
    assert Path(f"out.{suffix}").is_file()
    if answer_count:
        rows = duckdb.sql(f"SELECT item_Score, brand, tags FROM 'out.{suffix}'").fetchall()
        assert [(*row[:2], json.loads(row[2]) if isinstance(row[2], str) else row[2]) for row in rows] == [
            (1.5, None, tags),
            (None, None, []),
        ]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--filter brand=b1", 2, "not valid JSON"),
        ("--max-per-attribute brand=two", 2, "not a valid integer"),
        ("--input items.csv --fields brand", 2, "needs -o or --json"),
        ("--items items.csv -o items.csv", 2, "part of the input"),
        ("--items missing.csv", 1, "missing.csv"),
        ("--fields color", 1, "brand"),
    ],
)
def test_cli_rejects_invalid_options(catalog_run, flags, status, message):
    write_item_table("items.csv")
    assert message in invoke_cli(f"recommend {catalog_run.path} {flags}", status).stderr


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("/recommend", {"events": [], "filter": {"color": "red"}}, "brand"),
        ("/recommend", {"events": [], "filter": {"price": {"gte": [1]}}}, "price"),
        ("/recommend", {"events": [], "filter": "price > 3"}, "filter"),
        ("/recommend", {"events": [], "max_per_attribute": {"brand": 0}}, "brand"),
        ("/recommend", {"events": [], "boost": [{"filter": {"brand": "b1"}}]}, "factor"),
        ("/recommend", {"events": [], "boost": [{"filter": {"brand": "b1"}, "factor": -1}]}, "factor"),
        ("/similar", {"item": "sku-1", "fields": ["color"]}, "brand"),
        ("/similar", {"item": "absent"}, "absent"),
        ("/similar", {}, "item"),
    ],
)
def test_http_rejects_invalid_options(client, route, body, message):
    response = client.post(route, json=body)
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_openapi_describes_both_routes_without_dangling_references(client):
    response = client.get("/openapi.json")
    assert "#/$defs" not in response.text
    assert all("max_per_attribute" in str(response.json()["paths"][route]) for route in ("/recommend", "/similar"))


def test_similar_does_not_block_the_event_loop_and_has_a_bounded_queue(run, monkeypatch):
    monkeypatch.setattr(app_module, "MAX_QUEUE", 1)
    app, started, released = create_app(run.path), threading.Event(), threading.Event()

    def wait_for_release(*arguments, **options):
        started.set()
        assert released.wait(timeout=10)
        return Recommendation([], [])

    async def post_during_similar():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test") as client:
            pending = asyncio.create_task(client.post("/similar", json={"item": "sku-1"}))
            await asyncio.to_thread(started.wait, 10)
            responses = [
                await client.post("/recommend", json={"events": EVENTS}),
                await client.post("/similar", json={"item": "sku-1"}),
            ]
            released.set()
            return [response.status_code for response in (*responses, await pending)]

    monkeypatch.setattr(Recommender, "similar", wait_for_release)
    assert asyncio.run(post_during_similar()) == [200, 503, 200]


def test_a_changed_table_is_loaded_once_it_is_stable(app, client):
    best, version = get_items(client)[0], client.get("/health").json()["table_version"]
    write_item_table("items.csv", item_count=101, unavailable=[best])
    app.state.live.refresh()
    assert best in get_items(client)  # the writer may not have finished
    app.state.live.refresh()
    assert best not in get_items(client)
    assert get_items(client, candidates=["sku-100"]) == ["sku-100"]
    assert client.get("/health").json()["table_version"] != version


@pytest.mark.parametrize("content", [None, "", "item_id,title,brand,price\nother,Lamp,b1,3\n"])
def test_an_invalid_table_is_reported_once_and_the_old_one_stays(app, client, caplog, content):
    expected = get_items(client)
    Path("items.csv").unlink()
    if content is not None:
        Path("items.csv").write_text(content)
    with caplog.at_level(logging.WARNING, "uvicorn.error"):
        poll_until_stable(app)
        poll_until_stable(app)
    assert len(caplog.records) == 1
    assert client.get("/health").json()["table_error"]
    assert "dglsess_table_reload_failing 1.0" in client.get("/metrics").text
    assert get_items(client) == expected

    write_item_table("items.csv")
    poll_until_stable(app)
    assert client.get("/health").json()["table_error"] is None


def test_a_table_modified_during_the_read_is_discarded(app, client, monkeypatch):

    def read_and_modify(*arguments):
        catalog = reload_item_table(*arguments)
        write_item_table("items.csv")
        return catalog

    best = get_items(client)[0]
    write_item_table("items.csv", unavailable=[best])
    monkeypatch.setattr("dglsess.server.table_watcher.reload_item_table", read_and_modify)
    poll_until_stable(app)
    assert best in get_items(client)


@pytest.mark.parametrize("is_table_valid", [True, False])
def test_a_replaced_run_gets_the_last_valid_table(app, client, catalog_dataset, is_table_valid):
    write_item_table("items.csv", unavailable=["sku-1"])
    poll_until_stable(app)
    if not is_table_valid:
        Path("items.csv").write_text("")
    dglsess.train("pop", catalog_dataset, "live", overwrite=True)
    app.state.live.refresh()
    assert client.get("/health").json()["model"] == "pop"
    assert get_items(client, candidates=["sku-1", "sku-2"]) == ["sku-2"]
    app.state.live.refresh()
    assert (client.get("/health").json()["table_error"] is None) == is_table_valid


def test_a_run_that_needs_a_new_column_takes_over_once_the_table_has_it(app, client, shop_log):
    rows = csv.reader(Path("items.csv").read_text().splitlines())
    header = [*next(rows), "color"]
    Path("wider.csv").write_text(as_text([[*row, f"c{index % 3}"] for index, row in enumerate(rows)], header))
    dglsess.train("hicg", dglsess.preprocess(shop_log, items="wider.csv"), "live", overwrite=True, epochs=1, dim=8)
    app.state.live.refresh()
    assert "color" in client.get("/health").json()["swap_error"]
    Path("wider.csv").replace("items.csv")
    poll_until_stable(app)
    app.state.live.refresh()
    assert client.get("/health").json()["swap_error"] is None


def test_an_invalid_table_fails_at_startup(catalog_run):
    with pytest.raises(dglsess.DglsessError, match=r"missing\.csv"):
        create_app(catalog_run.path, items="missing.csv")
