"""Reading item tables and log attributes, and storing them in a dataset."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import HEADER, as_text, plain_rows

import dglsess
from dglsess import Dataset, DglsessError
from dglsess.data.options import Reading
from dglsess.ingestion.attribute_types import infer_type
from dglsess.ingestion.item_table import read_item_table, reload_item_table
from dglsess.preprocessing.simulate import NEW_ITEM_COUNT, simulate_item_table
from dglsess_cli.main import main

SHOPIFY_TABLE = """\
Handle,Title,Vendor,Tags,Option1 Value,Variant SKU,Variant Inventory Tracker,Variant Inventory Qty,\
Variant Inventory Policy,Variant Price,Image Src,Status
shirt,Blue shirt,acme,"men, cotton",S,shirt-s,shopify,0,deny,50,https://example.com/1.jpg,active
shirt,,,,M,shirt-m,shopify,3,deny,55,,
hat,Wool hat,zenith,men,Default Title,hat-1,shopify,0,deny,20,https://example.com/2.jpg,active
hat,,,,,,,,,,https://example.com/3.jpg,
belt,Belt,acme,men,Default Title,belt-1,shopify,0,continue,10,,active
card,Gift card,acme,gift,Default Title,card-1,,0,deny,10,,active
coat,Coat,acme,women,Default Title,coat-1,shopify,9,deny,90,,draft
"""


def write_table(text, name="items.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def read_text(text, **options):
    return read_item_table(write_table(text), Reading(), **options)


def get_values(catalog, name):
    return {id_: catalog.attributes[name].get_value(row) for row, id_ in enumerate(catalog.ids)}


def build_brand_table(ids=range(100, 120)):
    return as_text([[id_, f"brand{id_ % 3}", id_ + 0.5] for id_ in ids], ["item_id", "brand", "price"])


def build_category_log():
    """Each item's category changes after its first event. The file lists the newest event first."""
    rows, seen = plain_rows(), set()
    for row in rows:
        row.append("later" if row[1] in seen else f"first{int(row[1]) % 2}")
        seen.add(row[1])
    return as_text(rows[::-1], [*HEADER, "category"])


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("CatId", "{group}", "category"),
        ("brand", "{row}", "category"),
        ("brand_name", "The house of brand {group}", "category"),
        ("finish", "matte{group}", "category"),
        ("price", "{row}", "number"),
        ("price", "{row}.50 USD", "number"),
        ("year", "199{group}", "number"),
        ("title", "Shirt | Brand {row}", "text"),
        ("blurb", "a soft shirt number {row}", "text"),
        ("商品", "柔らかい綿のシャツ{row}", "text"),
        ("GENRE", "Drama|Genre{group}", "list"),
        ("tags", "men, tag{group}", "list"),
        ("reference", "AB-{row}", "id"),
        ("legacy_id", "{row}", "id"),
        ("photo", "https://example.com/{group}", "id"),
        ("created", "2026-01-0{group} 10:00:{row}", "id"),
    ],
)
def test_types_are_inferred_from_names_and_values(name, template, expected):
    assert infer_type(name, [template.format(row=row, group=row % 4 + 1) for row in range(10, 60)]) == expected


def test_cells_are_parsed_and_constant_columns_are_not_features():
    catalog = read_text("id,name,tags,price,shop,sale,empty\n007,Mug,a|b|a,$1.50,x,TRUE,\n7,Cup,,NULL,x,False,\n")
    assert get_values(catalog, "tags") == {"007": ["a", "b"], "7": []}
    assert get_values(catalog, "price") == {"007": 1.5, "7": None}
    assert get_values(catalog, "sale") == {"007": "true", "7": "false"}
    assert list(catalog.features) == ["name", "tags", "price", "sale"] and "empty" not in catalog.attributes
    assert catalog.source["title"] == "name"


def test_types_can_be_overridden():
    text = "item_id,Size,code,note\na,1,x,n\nb,2,y,m\n"
    catalog = read_text(text, types={"size": "category", "code": "id", "note": "ignore"})
    assert get_values(catalog, "Size") == {"a": "1", "b": "2"}
    assert list(catalog.features) == ["Size"] and list(catalog.attributes) == ["Size", "code"]
    for types, message in [({"sise": "text"}, "Size"), ({"size": "x"}, "category"), ({"code": "number"}, "'x'")]:
        with pytest.raises(DglsessError, match=message):
            read_text(text, types=types)


def test_ids_are_parsed_as_in_a_log():
    assert read_text("item_id,a\n 1.0 ,x\n2.0,y\nNULL,z\n").ids == ["1", "2"]
    assert read_text("item_id,a\n1.0,x\n1.5,y\n").ids == ["1.0", "1.5"]
    assert read_item_table(write_table("item_id,a\nNA,x\nb,y\n"), Reading(keep_id=["NA"])).ids == ["NA", "b"]


def test_the_id_column_is_the_one_that_matches_the_log():
    assert read_text("item_id,sku\n1,a\n2,b\n", known_ids=["a", "b"]).source["id_column"] == "sku"
    assert read_text("ref,kind\na,product\nb,item\n", known_ids=["a", "b"]).ids == ["a", "b"]


def test_json_lists_are_lists():
    records = [{"item_id": 1, "styles": ["a, b", "c"]}, {"item_id": 2, "styles": []}]
    catalog = read_item_table(write_table("\n".join(map(json.dumps, records)), "items.jsonl"), Reading())
    assert get_values(catalog, "styles") == {"1": ["a, b", "c"], "2": []}


@pytest.mark.parametrize(
    ("name", "available", "unavailable"),
    [
        ("available", "True", "false"),
        ("availability", "in stock", "Out_of_stock"),
        ("availability", "https://schema.org/InStock", "https://schema.org/SoldOut"),
        ("in_stock", "1", "0"),
        ("sold_out", "no", "yes"),
        ("inventory_quantity", "12", "-1"),
        ("status", "featured", "archived"),
    ],
)
def test_availability_is_read_and_is_not_a_feature(name, available, unavailable):
    catalog = read_text(f"item_id,{name}\na,{available}\nb,{unavailable}\nc,\n")
    assert catalog.is_available.tolist() == [True, False, True]
    assert not catalog.features and name in catalog.attributes


def test_an_ambiguous_name_with_other_values_is_an_attribute():
    catalog = read_text("item_id,published,status\na,1999,new\nb,0,used\n")
    assert catalog.is_available.all() and list(catalog.features) == ["published", "status"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item_id,brand\na,x\nb,y\na,z\n", "'a' twice, in data rows 1 and 3"),
        ("item_id,available\na,maybe\n", "'maybe'"),
        ("item_id,brand\n1.2E+18,x\n", "rounded"),
        ("item_id,brand,price\na,x,1\nb,y,2\nc,z", "do not fit"),
        ("item_id,brand\n", "no rows"),
        ("1,x\n2,y\n", "no header"),
        ("a,x\nb,y\nc,y\n", "no header"),
        ("color,brand\nred,x\n", "no item id column"),
    ],
)
def test_an_invalid_table_is_refused(text, message):
    with pytest.raises(DglsessError, match=message):
        read_text(text, known_ids=["a", "b"])


def test_identical_rows_are_merged():
    assert read_text("item_id,brand\na,x\na,x\nb,y\n").ids == ["a", "b"]


def test_shopify_variants_are_merged():
    catalog = read_text(SHOPIFY_TABLE)
    assert catalog.ids == ["shirt", "hat", "belt", "card", "coat"]
    assert catalog.is_available.tolist() == [True, False, True, True, False]
    assert list(catalog.features) == ["Title", "Vendor", "Tags", "Option1 Value", "Variant Price"]
    assert get_values(catalog, "Tags")["shirt"] == ["men", "cotton"]
    assert get_values(catalog, "Option1 Value")["shirt"] == ["S", "M"]


def test_shopify_variants_are_items_if_the_log_has_skus():
    catalog = read_text(SHOPIFY_TABLE, known_ids=["shirt-s", "shirt-m"])
    assert catalog.is_available[:2].tolist() == [False, True]
    assert get_values(catalog, "Title")["shirt-m"] == "Blue shirt"
    assert get_values(catalog, "Variant Price")["shirt-m"] == 55


def test_a_dataset_stores_its_catalog(preprocess_text):
    plain = preprocess_text(as_text(plain_rows()))
    dataset = preprocess_text(as_text(plain_rows()), items=write_table(build_brand_table(range(102, 120))))
    catalog = Dataset.load(dataset.path).catalog
    assert plain.catalog is None and "attribute" not in plain.reading.to_manifest()
    assert dataset.fingerprint != plain.fingerprint
    assert dataset.fingerprint == preprocess_text(as_text(plain_rows()), items="items.csv").fingerprint
    assert {id_ for id_, is_listed in zip(catalog.ids, catalog.is_listed, strict=True) if not is_listed} == {
        "100",
        "101",
    }
    assert catalog.is_available.all() and get_values(catalog, "price")["119"] == 119.5
    assert dataset.reindex(dataset.schema, dataset.items[::-1]).catalog is dataset.catalog


def test_a_table_that_matches_almost_no_item_is_refused(preprocess_text):
    with pytest.raises(DglsessError, match="matches only 0 of the log's 17 items"):
        preprocess_text(as_text(plain_rows()), items=write_table(build_brand_table(range(500, 520))), output="dataset")
    assert not Path("dataset").exists()


def test_a_log_attribute_is_the_value_at_the_first_event(preprocess_text):
    dataset = preprocess_text(build_category_log(), attribute="category")
    assert get_values(dataset.catalog, "category") == {id_: f"first{int(id_) % 2}" for id_ in dataset.items}
    assert dataset.catalog.attributes["category"].is_from_log and not dataset.catalog.is_listed.any()
    assert dataset.reading.context == ("category",) and "later" in dataset.schema.columns["category"]


def test_a_value_that_is_missing_at_the_first_event_stays_missing(preprocess_text):
    dataset = preprocess_text(build_category_log().replace("first0", ""), attribute="category")
    assert get_values(dataset.catalog, "category")["100"] is None


def test_a_list_attribute_does_not_multiply_events(preprocess_text):
    records = [dict(zip(HEADER, row, strict=True)) | {"tags": ["all", f"tag{row[1]}"]} for row in plain_rows()]
    dataset = preprocess_text("\n".join(map(json.dumps, records)), "log.jsonl", attribute="tags")
    assert dataset.summary.events == len(records) and not dataset.reading.context
    assert get_values(dataset.catalog, "tags")["100"] == ["all", "tag100"]


def test_an_attribute_beyond_the_context_limit_is_not_context(preprocess_text):
    names = [f"color{index}" for index in range(9)]
    rows = [[*row, *[f"c{int(row[1]) % 3}"] * 9] for row in plain_rows()]
    dataset = preprocess_text(as_text(rows, [*HEADER, *names]), attribute=names)
    assert list(dataset.catalog.features) == names and list(dataset.schema.columns) == names[:8]


def test_reload_keeps_types_and_log_attributes(preprocess_text):
    dataset = preprocess_text(build_category_log(), items=write_table(build_brand_table()), attribute="category")

    def reload_text(text):
        return reload_item_table(write_table(text), dataset.reading, dataset.catalog, dataset.items)

    catalog = reload_text("item_id,Price,brand,color,stock\n100,3,1,red,0\n101,3,2,blue,1\n900,3,2,red,1\n")
    assert {name: each.type for name, each in catalog.features.items()} == {
        "brand": "category",
        "price": "number",
        "category": "category",
    }
    assert set(catalog.ids) == {*dataset.items, "900"} and catalog.is_listed.sum() == 3
    assert catalog.is_available[:3].tolist() == [False, True, True]
    assert [get_values(catalog, "category")[id_] for id_ in ("100", "103", "900")] == ["first0", "first1", None]
    with pytest.raises(DglsessError, match="no column 'price'"):
        reload_text("item_id,brand\n100,a\n101,b\n")
    with pytest.raises(DglsessError, match="matches only 0"):
        reload_text(build_brand_table(range(500, 520)))


def test_a_run_without_a_table_can_load_one():
    catalog = reload_item_table(write_table(build_brand_table()), Reading(), None, ["100"])
    assert list(catalog.attributes) == ["brand", "price"] and not catalog.features


def test_the_cli_prints_types_and_coverage(shop_log):
    simulate_item_table("items.csv", items=100)
    arguments = ["preprocess", str(shop_log), "--items", "items.csv", "--attribute-type", "price=ignore", "-o", "data"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0 and "(100.0%)" in result.stdout and "availability" in result.stdout
    described = dglsess.info("data")["catalog"]
    types = {name: attribute["type"] for name, attribute in described["attributes"].items()}
    assert types == {"title": "text", "category": "category", "available": "category"}
    assert described["table_only_items"] >= NEW_ITEM_COUNT and described["unavailable_items"] == 4
