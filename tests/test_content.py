"""Content candidates and features: attributes and text in ranking, and what they must not leak."""

import dataclasses

import numpy as np
import pytest
from helpers import sessions_text
from sklearn.feature_extraction.text import TfidfVectorizer

import dglsess
from dglsess import Run
from dglsess.data.catalog import Attribute, Catalog
from dglsess.ranking.content import ContentIndex

GROUP_COUNT, GROUP_SIZE = 30, 8


def build_catalog(ids, is_listed=True, **attributes):
    return Catalog(ids, attributes, np.full(len(ids), is_listed), np.ones(len(ids), dtype=bool))


def build_text_index(titles):
    return ContentIndex.build(build_catalog(list(map(str, titles)), title=Attribute.from_values("text", titles)))


@pytest.fixture
def grouped_dataset(preprocess_text):
    """A session stays in one group of items. Each group's last item occurs only in the test period."""
    rng, sessions = np.random.default_rng(0), []
    for index in range(1000):
        items = rng.permutation(GROUP_SIZE - (index < 950))[:3] + GROUP_SIZE * rng.integers(GROUP_COUNT)
        sessions.append([f"i{item}" for item in items])
    return preprocess_text(sessions_text(sessions))


def train_with_groups(dataset, attribute_type, is_from_log=False, **settings):
    items = range(GROUP_COUNT * GROUP_SIZE)
    attribute = Attribute.from_values(attribute_type, [f"group{item // GROUP_SIZE}" for item in items], is_from_log)
    catalog = build_catalog([f"i{item}" for item in items], not is_from_log, group=attribute)
    return dglsess.train("stamp", dataclasses.replace(dataset, catalog=catalog), epochs=3, dim=16, **settings)


def get_new_item_hit_rate(run, dataset):
    slices = {each.name: each for each in dglsess.evaluate(run, data=dataset).by_label}
    assert slices["new item"].samples >= 5
    return slices["new item"].metrics["hr@20"]


def test_text_cosines_equal_dense_tfidf():
    rng = np.random.default_rng(0)
    titles = [" ".join(rng.choice(["red", "blue", "shoe", "sock", "wool"], 3)) + f" {index}" for index in range(20)]
    terms = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), binary=True, min_df=2).fit_transform(titles)
    expected = (terms @ terms.T).toarray() * (1 - np.eye(len(titles)))
    entries, actual = build_text_index(titles).neighbors.lookup_rows(np.arange(len(titles))), np.zeros_like(expected)
    actual[entries.source, entries.item] = entries.counts[:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    "titles",
    [
        ["红色运动鞋", "不锈钢水壶", "蓝色运动鞋", "玻璃水壶"],
        ["Красные КРОССОВКИ", "стальной чайник", "синие кроссовки", "чайник из стекла"],
        ["<b>red</b> shoe", "<b>steel</b> kettle", "blue shoe", "glass kettle"],
    ],
)
def test_neighbors_share_words_in_any_script(titles):
    entries = build_text_index(titles).neighbors.lookup_rows(np.arange(4), np.ones(4, dtype=int))
    assert entries.item.tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("titles", [[None, None], ["a", "b"], ["only"]])
def test_text_without_shared_words_gives_no_neighbors(titles):
    assert not len(build_text_index(titles).neighbors.item)


@pytest.mark.parametrize("attribute_type", ["text", "category"])
def test_new_items_are_recommended_from_their_attributes(grouped_dataset, attribute_type):
    run = train_with_groups(grouped_dataset, attribute_type)
    assert get_new_item_hit_rate(run, grouped_dataset) > 0.9
    stored, original = (dglsess.evaluate(each, data=grouped_dataset) for each in (Run.load(run.path), run))
    assert (stored.metrics, stored.unknown_labels) == (original.metrics, 0)


def test_log_attributes_reveal_no_item_before_its_first_event(grouped_dataset):
    run = train_with_groups(grouped_dataset, "category", is_from_log=True)
    assert run.pipeline.catalog_view.catalog.ids == sorted(run.items, key=lambda item: int(item[1:]))
    assert get_new_item_hit_rate(run, grouped_dataset) == 0
