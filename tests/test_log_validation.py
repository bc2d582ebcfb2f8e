"""Ids, sessions, behaviors and periods of logs with the faults that real exports have."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import items_of
from logs import START, format_times, generate_log, preprocess_frames, write_csv

import dglsess
from dglsess import DglsessError
from dglsess_cli.main import main

LOG = generate_log()
SESSION_NUMBER = LOG["session_id"].str[1:].astype(int)
DAY = 86_400


@pytest.fixture
def clean():
    return preprocess_frames(LOG)


def test_clean_log_has_no_warning_and_an_exact_health_summary(clean):
    assert (clean.warnings, clean.summary.dropped) == ([], {})
    mondays = pd.to_datetime(LOG["timestamp"], unit="s").dt.to_period("W").dt.start_time.dt.strftime("%Y-%m-%d")
    assert clean.health.events_by_week == pd.crosstab(mondays, LOG["event_type"]).to_dict("index")
    sessions, samples = items_of(clean), clean.samples("test")
    repeats = [sessions[s][n] in sessions[s][:n] for s, n in zip(samples.session, samples.length, strict=True)]
    assert clean.describe()["health"]["repeat_label_fraction"] == pytest.approx(np.mean(repeats))
    assert (clean.health.unseen_label_fraction, clean.health.item_overlap) == (0, {"cart": 1})


@pytest.mark.parametrize("placeholder", ["undefined", "(not set)", "NULL", "00000000-0000-0000-0000-000000000000"])
def test_placeholder_ids_are_missing_in_logs_and_requests_unless_kept(clean, placeholder):
    log = pd.concat([LOG, LOG[:30].assign(item_id=placeholder), LOG[:20].assign(session_id=placeholder)])
    dataset = preprocess_frames(log)
    assert (dataset.fingerprint, dataset.summary.dropped) == (clean.fingerprint, {"no item": 30, "no session": 20})
    recommender, item = dglsess.Recommender(dglsess.train("s-pop", dataset)), dataset.items[9]
    assert recommender.recommend([item, placeholder]).items == recommender.recommend([item]).items

    recommender = dglsess.Recommender(dglsess.train("s-pop", preprocess_frames(log, keep_id=placeholder)))
    assert recommender.recommend([placeholder]).items[0] == placeholder


def test_decimal_ids_are_read_as_the_run_read_them():
    request_log = write_csv(pd.DataFrame({"session_id": "a", "item_id": ["1.0", "1.0"]}))
    for ids, expected in ((["1.0", "2.5", "1"], "1.0"), (["1", "2", "3"], "1")):
        dataset = preprocess_frames(LOG.assign(item_id=np.resize(ids, len(LOG))))
        recommender = dglsess.Recommender(dglsess.train("s-pop", dataset))
        assert next(recommender.recommend_log(request_log)).items[0] == expected
        assert recommender.recommend(["1.0"]).items[0] == expected


@pytest.mark.parametrize("text", ['{"id": 3}', "{id=3, price=1}", "{3}", "[A1, B2]"])
def test_object_among_ids_is_refused(text):
    with pytest.raises(DglsessError, match="object or a list"):
        preprocess_frames(LOG.replace({"item_id": {LOG["item_id"][900]: text}}))


def test_session_ids_that_restart_for_each_user_are_separate_sessions(clean):
    log = LOG.assign(user_id=SESSION_NUMBER % 20, session_id=SESSION_NUMBER // 20)
    assert preprocess_frames(log).fingerprint == clean.fingerprint
    assert preprocess_frames(log, session="session_id", user="user_id").fingerprint == clean.fingerprint
    log = log.assign(timestamp=log["timestamp"] + 3600 * SESSION_NUMBER)  # no two visits overlap
    anonymous_start = log.assign(user_id=log["user_id"].where(LOG["session_id"].duplicated()))
    assert items_of(preprocess_frames(anonymous_start)) == items_of(clean)


@pytest.mark.parametrize(
    "before_login", [None, "guest", "anonymous-" + LOG["session_id"]], ids=["empty", "guest", "temporary id"]
)
def test_login_keeps_one_session(clean, before_login):
    users = ("u" + (SESSION_NUMBER % 20).astype(str)).where(LOG["session_id"].duplicated(), before_login)
    assert preprocess_frames(LOG.assign(user_id=users)).fingerprint == clean.fingerprint


def test_simultaneous_users_with_one_session_id_are_separate():
    twins = pd.concat([LOG.assign(user_id="a"), LOG.assign(user_id="b", timestamp=LOG["timestamp"] + 1)])
    assert preprocess_frames(twins).sessions.lengths.max() == 8


def test_date_and_time_columns_are_joined(clean):
    def split_time(date_format):
        times = {"date": format_times(LOG, date_format), "time": format_times(LOG, "%H:%M:%S")}
        return LOG.drop(columns="timestamp").assign(**{name: log["timestamp"] for name, log in times.items()})

    for date_format, time_format in [("%Y-%m-%d", None), ("%Y-%m-%d", "%H:%M:%S"), ("%d.%m.%Y", "%d.%m.%Y %H:%M:%S")]:
        assert preprocess_frames(split_time(date_format), time_format=time_format).fingerprint == clean.fingerprint
    with pytest.raises(DglsessError, match="--date"):
        preprocess_frames(split_time("%Y-%m-%d").drop(columns="date"), time_format="%H:%M:%S")


@pytest.mark.parametrize(
    "times",
    [
        LOG["timestamp"].astype("float32").astype("float64"),
        LOG["timestamp"].map("{:.5E}".format),
        [float(str(time)) for time in LOG["timestamp"].to_numpy("float32")],
    ],
    ids=["float32", "spreadsheet", "float32 as text"],
)
def test_rounded_times_are_refused(times):
    with pytest.raises(DglsessError, match="rounded to float32 or by a spreadsheet"):
        preprocess_frames(LOG.assign(timestamp=times))


@pytest.mark.parametrize(
    ("column", "name", "role"),
    [("timestamp", "action_time", "time"), ("timestamp", "sentAt", "time"), ("event_type", "what", "behavior")],
)
def test_unrecognized_role_column_is_refused_with_both_flags(clean, column, name, role):
    log = LOG.rename(columns={column: name})
    with pytest.raises(DglsessError, match=f"--{role} {name}.*--{role} none"):
        preprocess_frames(log)
    assert preprocess_frames(log, **{role: name}).fingerprint == clean.fingerprint
    assert preprocess_frames(log, **{role: "none"}).summary.events == len(LOG)


def test_date_column_does_not_hide_a_finer_time(clean):
    log = LOG.drop(columns="timestamp").assign(date=format_times(LOG, "%Y-%m-%d")["timestamp"])
    with pytest.raises(DglsessError, match=r"--time action_time .*--time date"):
        preprocess_frames(log.assign(action_time=LOG["timestamp"]))
    with_clock = log.assign(time=format_times(LOG, "%H%M%S")["timestamp"].astype(int))
    with pytest.raises(DglsessError, match="--time-format %H%M%S"):
        preprocess_frames(with_clock)
    assert preprocess_frames(with_clock, time_format="%H%M%S").fingerprint == clean.fingerprint


def test_id_shared_by_all_anonymous_visitors_is_missing(clean):
    dataset = preprocess_frames(pd.concat([LOG, LOG[::4].assign(session_id="0")]))
    assert (dataset.fingerprint, dataset.summary.dropped) == (clean.fingerprint, {"no session": len(LOG[::4])})


def test_duration_column_is_not_taken_for_a_time():
    assert not preprocess_frames(
        LOG.assign(timestamp=LOG.index % 90).rename(columns={"timestamp": "dwell_time"})
    ).schema.timed


@pytest.mark.parametrize("default", [0, "1970-01-01 00:00:00", "0000-00-00 00:00:00", "1900-01-01"])
def test_default_times_are_missing(clean, default):
    dataset = preprocess_frames(pd.concat([LOG, LOG[::5].assign(timestamp=default)]))
    assert (dataset.fingerprint, dataset.summary.dropped) == (clean.fingerprint, {"no time": len(LOG[::5])})


def test_zero_is_a_time_where_times_are_relative():
    assert not preprocess_frames(LOG.assign(timestamp=LOG["timestamp"] - LOG["timestamp"][0])).summary.dropped


def test_no_event_is_lost_or_learned_early_when_sessions_last_days():
    dataset = preprocess_frames(LOG.assign(session_id=SESSION_NUMBER % 40))
    train, valid, test = (dataset.sessions.select_range(*dataset.get_period(split)).time for split in dataset.ends)
    assert sorted([*train, *valid, *test]) == sorted(LOG["timestamp"])
    assert train.max() <= valid.min()
    assert valid.max() <= test.min()
    assert "--user session_id" in dataset.warnings[0]


@pytest.mark.parametrize(("days", "shift"), [(4, 30), (60, 30)])
def test_sessions_dated_ahead_do_not_move_the_test_period(days, shift):
    log = generate_log(1500, days=days)
    ahead = log[log["session_id"].str.endswith("00")]
    ahead = ahead.assign(session_id="x" + ahead["session_id"], timestamp=ahead["timestamp"] + shift * DAY)
    expected, dataset = (preprocess_frames(each, test_days=days / 8) for each in (log, pd.concat([log, ahead])))
    assert len(dataset.samples("test")) == pytest.approx(len(expected.samples("test")), rel=0.03 * (days > shift))
    assert "--until" in dataset.warnings[0]
    assert not preprocess_frames(pd.concat([log, ahead]), until="2030-01-01").summary.dropped


def test_traffic_after_an_outage_is_kept():
    log = generate_log(1500, days=60)
    resumed = log["timestamp"] + 10 * DAY * (log["timestamp"] > START + 58 * DAY)
    assert "stray time" not in preprocess_frames(log.assign(timestamp=resumed)).summary.dropped


TEST_LOG = LOG[SESSION_NUMBER >= 180]
TEST_FORMS = {
    "same rows": (LOG, TEST_LOG),
    "renumbered": (LOG, TEST_LOG.assign(session_id="t" + TEST_LOG["session_id"])),
    "without first events": (LOG, TEST_LOG[TEST_LOG["session_id"].duplicated()]),
    "no times": (LOG.drop(columns="timestamp"), TEST_LOG.drop(columns="timestamp")),
    "users": tuple(log.rename(columns={"session_id": "user_id"}) for log in (LOG, TEST_LOG)),
}


@pytest.mark.parametrize("form", TEST_FORMS)
def test_sessions_of_the_test_log_are_left_out_of_training(form):
    log, test_log = TEST_FORMS[form]
    dataset = preprocess_frames(log, test=write_csv(test_log))
    assert dataset.summary.dropped == {"session is in the test log": len(TEST_LOG)}
    assert dataset.fingerprint == preprocess_frames(log[SESSION_NUMBER < 180], test=write_csv(test_log)).fingerprint


@pytest.mark.parametrize(
    ("common", "rare", "expected"),
    [
        ("product_view", "click", "product_view"),
        ("ansicht", "click", "ansicht"),
        ("view_item_list", "view_item", "view_item"),
    ],
)
def test_views_are_the_default_target(common, rare, expected):
    behaviors = np.where(np.arange(len(LOG)) % 30 == 7, rare, common)
    assert preprocess_frames(LOG.assign(event_type=behaviors)).schema.target == expected


@pytest.mark.parametrize("category_count", [4, 30])
def test_column_that_is_constant_for_each_item_is_no_behavior(category_count):
    log = LOG.drop(columns="event_type").assign(type="c" + (LOG["item_id"].astype(int) % category_count).astype(str))
    assert preprocess_frames(log).schema.behaviors == ["view"]


def test_item_ids_that_differ_between_behaviors_are_refused_or_reported():
    log = LOG.assign(item_id=LOG["event_type"] + LOG["item_id"], item_name="name " + LOG["item_id"])
    with pytest.raises(DglsessError, match="--item item_name"):
        preprocess_frames(log)
    assert preprocess_frames(log, item="item_name").warnings == []
    assert "0% of the cart events" in preprocess_frames(log, item="item_id").warnings[0]


def test_outage_of_a_behavior_is_reported_and_since_cuts_it():
    log = generate_log(800, days=36)
    log = log[(log["event_type"] == "view") | (log["timestamp"] >= START + 15 * DAY)]
    (warning,) = preprocess_frames(log).warnings
    assert "no cart events" in warning
    assert "--since 2026-03-16" in warning
    dataset = preprocess_frames(log, since="2026-03-16", until="2026-03-30")
    assert dataset.warnings == []
    assert dataset.summary.dropped["before --since"] == (log["timestamp"] < START + 15 * DAY).sum()
    assert dataset.summary.dropped["after --until"] == (log["timestamp"] >= START + 30 * DAY).sum()


def test_paper_protocol_warns_when_its_test_period_is_most_of_the_log():
    assert "--test-days" in preprocess_frames(LOG, protocol="paper").warnings[0]


def test_returns_are_dropped(clean):
    dataset = preprocess_frames(pd.concat([LOG.assign(quantity=1), LOG[:9].assign(quantity=-1)]))
    assert (dataset.fingerprint, dataset.summary.dropped) == (clean.fingerprint, {"return (negative quantity)": 9})


def test_several_renames_in_one_flag(clean):
    path = write_csv(LOG.replace({"event_type": {"view": "1", "cart": "2"}}))
    CliRunner().invoke(main, ["preprocess", str(path), "--rename", "1=view,2=cart", "-o", "renamed"])
    assert dglsess.Dataset.load("renamed").fingerprint == clean.fingerprint
    with pytest.raises(DglsessError, match="Repeat"):
        dglsess.preprocess(path, ignore="1,2")


def test_amounts_are_refused_as_context_and_numeric_categories_are_not():
    log = LOG.assign(price=LOG.index / 7, category=LOG.index % 100)
    with pytest.raises(DglsessError, match="context takes categories"):
        preprocess_frames(log, context="price")
    assert len(preprocess_frames(log, context="category").schema.columns["category"]) == 100


def test_boolean_context_has_one_reading():
    schema = preprocess_frames(LOG.assign(member=LOG.index % 3 > 0), context="member").schema
    assert [schema.encode_context_value("member", value) for value in (True, "TRUE", "false", None)] == [1, 1, 2, 0]
