"""A newer item table or log, in a reload or an update, loses no attribute and restores no unavailable item."""

import pandas as pd
import pytest
from helpers import START, as_text

import dglsess
from dglsess import DglsessError, Recommender
from dglsess.data.options import Reading
from dglsess.ingestion.item_table import read_item_table, reload_item_table

TABLE = pd.DataFrame({"item_id": [f"i{item}" for item in range(20)], "brand": ["a", "b"] * 10})
TABLE["available"] = TABLE.index != 3


def build_log(day, items):
    rows = [
        [f"{day}-{session}", f"i{item}", START + 86400 * day + 600 * session + 7 * step, f"c{item % 3}"]
        for session in range(60)
        for step in range(3)
        for item in [items[(session + step) % len(items)]]
    ]
    return as_text(rows, ["session", "item", "time", "aisle"])


def list_recommended_items(recommender):
    return set(recommender.recommend(["i0"], k=100).items)


@pytest.fixture
def parent(preprocess_text):
    dataset = preprocess_text(build_log(0, range(10)), items=TABLE, attribute="aisle")
    return dglsess.train("stamp", dataset, all_data=True, epochs=1, dim=4)


def test_reload_keeps_unavailable_and_deleted_items_out(parent):
    def reload_table(recommender, table):
        return recommender.with_catalog(reload_item_table(table, parent.reading, recommender.catalog, parent.items))

    shorter = reload_table(Recommender(parent), TABLE.drop([3, 4, 15]))
    assert set(TABLE.item_id) - list_recommended_items(shorter) == {"i3", "i4", "i15"}
    assert set(TABLE.item_id) - list_recommended_items(reload_table(shorter, TABLE)) == {"i3"}
    with pytest.raises(DglsessError, match="no availability column"):
        reload_table(shorter, TABLE.drop(columns="available"))


def test_update_keeps_the_table_and_the_log_attributes_of_absent_items(parent, preprocess_text):
    dataset = preprocess_text(build_log(1, range(8, 14)), attribute="aisle")
    recommender = Recommender(dglsess.train("stamp", dataset, all_data=True, start_from=parent))
    answer = recommender.recommend(["i0"], candidates=["i2", "i3", "i13"], fields=["aisle", "brand"])
    expected = {"i2": {"aisle": "c2", "brand": "a"}, "i13": {"aisle": "c1", "brand": "b"}}
    assert dict(zip(answer.items, answer.fields, strict=True)) == expected

    dataset = preprocess_text(build_log(1, range(8, 14)), items=TABLE.drop(columns="brand"), attribute="aisle")
    with pytest.raises(DglsessError, match="no attribute 'brand'"):
        dglsess.train("stamp", dataset, all_data=True, start_from=parent)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"status": ["active", "draft", "clearance"]}, [True, False, True]),
        ({"status": ["active", "sold", "active"]}, [True, False, True]),
        ({"offers.availability": ["InStock", "OutOfStock", "InStock"]}, [True, False, True]),
        ({"is_deleted": [0, 1, 0]}, [True, False, True]),
        ({"handle": list("aab"), "variant_title": list("xyz"), "available": [False, True, False]}, [True, False]),
    ],
)
def test_availability_is_equal_on_reload(columns, expected):
    table = pd.DataFrame(columns if "handle" in columns else {"item_id": list("abc")} | columns)
    catalog = read_item_table(table, Reading())
    reloaded = reload_item_table(table, Reading(), catalog, ["a"])
    assert catalog.is_available.tolist() == reloaded.is_available.tolist() == expected


def test_the_decimal_separator_is_chosen_for_the_whole_column():
    table = pd.DataFrame({"item_id": list("abc"), "price": ["1.299 €", "12,50 €", "2.499,00 €"]})
    assert read_item_table(table, Reading()).attributes["price"].data.tolist() == [1299, 12.5, 2499]


def test_new_item_is_known_by_its_attributes_only(parent):
    recommender = Recommender(parent)
    assert (recommender.recommend(["i15"]).popular, recommender.recommend(["other"]).popular) == (False, True)
    table = TABLE.assign(brand=TABLE.brand.where(TABLE.index != 15))
    recommender = recommender.with_catalog(reload_item_table(table, parent.reading, recommender.catalog, parent.items))
    with pytest.raises(DglsessError, match="shares no category or word"):
        recommender.similar("i15")
