"""One reading of times, for logs and requests."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import format_times, generate_log, preprocess_frames

from dglsess import DglsessError
from dglsess.data.requests import Coder
from dglsess.data.times import parse_time
from dglsess.ingestion.database import open_database
from dglsess.ingestion.times import build_time_sql

NOON = datetime(2026, 7, 1, 12, tzinfo=UTC).timestamp()
SPELLINGS = [
    "20260701T120000Z",
    "2026-07-01 13:00:00 +0100",
    "2026-07-01T07:00:00-05",
    "2026-07-01 14:00:00 CEST",
    "2026-07-01 13:00:00 BST",  # the zone below says which BST
    "2026-07-01 13:00:00 GMT+1",
    "2026-07-01 21:00:00 Asia/Tokyo",
    "2026/7/1 1:00 PM",
    " 2026-07-01 12:00:00.000000000 UTC ",
    f"{NOON * 1000:.0f}",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_spelling_has_one_reading_in_logs_and_requests(text):
    log = pd.DataFrame({"session": [*range(10)] * 2, "item": ["a"] * 10 + ["b"] * 10, "time": text})
    dataset = preprocess_frames(log, timezone="Europe/London")
    assert set(dataset.sessions.time) == {NOON}
    assert Coder(dataset.schema, dataset.reading, dataset.items).code([("a", None, text)]).time == [NOON]


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H:%M:%S %Z"])
@pytest.mark.parametrize("zone", ["BST", "IST", "CST"])
def test_ambiguous_zone_name_is_refused(zone, time_format):
    with pytest.raises(DglsessError, match=f"row 1 .*ambiguous or unknown zone name '{zone}'"):
        preprocess_frames(format_times(generate_log(20), f"%Y-%m-%d %H:%M:%S {zone}"), time_format=time_format)


def test_request_is_read_in_the_runs_time_format_and_in_the_default_forms():
    dataset = preprocess_frames(format_times(generate_log(20), "%d/%m/%Y %H:%M:%S"), time_format="%d/%m/%Y %H:%M:%S")
    events = [("a", None, time) for time in ("01/07/2026 12:00:00", "2026-07-01T12:00:00Z", NOON)]
    assert Coder(dataset.schema, dataset.reading, []).code(events).time == [NOON] * 3


FORMATS = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%fZ"]
FORMATS += ["%Y-%m-%d %H:%M:%S+05:30", "%Y-%m-%dT%H:%M:%S-0800", "%Y-%m-%d %H:%M:%S UTC"]
DAYLIGHT_SAVING_CHANGES = [datetime(2026, 3, 29, 2, 30), datetime(2026, 10, 25, 2, 30)]


@given(
    st.lists(st.datetimes(datetime(1995, 1, 1), datetime(2037, 1, 1)), max_size=5),
    st.sampled_from(["UTC", "Europe/Berlin", "America/Sao_Paulo"]),
)
def test_sql_fast_path_agrees_with_the_parser(moments, zone):
    moments = [*moments, *DAYLIGHT_SAVING_CHANGES]
    texts = [moment.strftime(time_format) for moment in moments for time_format in FORMATS]
    texts += [
        str((moment - datetime(1970, 1, 1)) // timedelta(seconds=unit)) for moment in moments for unit in (1, 1e-3)
    ]
    with open_database(zone, 10**8) as database:
        query = f"SELECT {build_time_sql('text', zone, None)} / 1e6 FROM (SELECT unnest($1) AS text)"
        assert database.fetch_column(query, texts) == pytest.approx(
            [parse_time(text, zone) for text in texts], abs=1e-6, rel=0
        )
