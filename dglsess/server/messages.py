"""What goes over the wire, and its limits."""

from typing import Annotated, Any, TypedDict

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, StringConstraints, with_config

from dglsess.ranking.explanation import Explanation

MAX_BODY_BYTES = 1_000_000
MAX_EVENTS = 1000
MAX_K = 1000
MAX_LISTED_ITEMS = 10_000
MAX_QUEUE = 2048

Text = Annotated[str, StringConstraints(max_length=1000)]
ItemId = Text | StrictInt


class EventBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    item: ItemId
    behavior: Text | None = None
    time: Text | StrictInt | StrictFloat | None = Field(None, description="ISO 8601, or an epoch number.")
    context: dict[Text, Text | StrictInt | StrictFloat | bool | None] | None = Field(None, max_length=64)


@with_config(extra="forbid")
class BoostBody(TypedDict):
    filter: dict[Text, Any]
    factor: StrictFloat


class ListRequest(BaseModel):
    """The options that /recommend and /similar share. `Recommender` validates the contents of the rules."""

    model_config = ConfigDict(extra="forbid")

    k: int = Field(20, ge=1, le=MAX_K)
    exclude: list[ItemId] = Field([], max_length=MAX_LISTED_ITEMS)
    candidates: list[ItemId] | None = Field(None, max_length=MAX_LISTED_ITEMS, description="Choose only among these.")
    filter: dict[Text, Any] | None = Field(
        None,
        description="Conditions on attributes, all of which an item must satisfy.",
        examples=[{"brand": "asus", "category": {"in": ["a", "b"]}, "price": {"gte": 20, "lt": 300}}],
    )
    max_per_attribute: dict[Text, StrictInt] | None = Field(
        None, description="The most items that may share a value of each attribute.", examples=[{"brand": 2}]
    )
    fields: list[Text] | None = Field(None, description="The attributes to return for each item.")


class RecommendRequest(ListRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"events": [{"item": "42", "behavior": "view"}], "k": 5}]}
    )

    events: list[EventBody] = Field(max_length=MAX_EVENTS, description="The session so far, oldest first.")
    exclude_seen: bool = False
    pin: list[ItemId] | None = Field(None, max_length=MAX_K, description="Items to put first, in this order.")
    boost: list[BoostBody] | None = Field(None, description="Factors for the items that match a filter.")
    explain: bool = Field(False, description="Add each item's candidate generators and largest feature effects.")


class SimilarRequest(ListRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item": "42", "k": 5}]})

    item: ItemId


class Answer(BaseModel):
    items: list[str]
    scores: list[float]
    unknown_items: list[str] = Field(description="Items of the session or the candidates that the run does not know.")
    popular: bool = Field(description="No item of the session is known, so the list holds what is popular now.")
    ignored_events: list[dict[str, str | None]] = Field(
        description="Those with an unknown behavior or a placeholder item."
    )
    explanations: list[Explanation] | None = Field(None, description="One for each item, with `explain`.")
    fields: list[dict[str, Any]] | None = Field(None, description="Each item's attribute values, with `fields`.")


class Health(BaseModel):
    status: str
    model: str
    items: int
    version: str = Field(description="Changes with every swap.")
    swap_error: str | None = Field(description="Why the run on disk could not take over, if it could not.")
    table_version: str | None = Field(description="Changes with every reload of `--items`; null without that option.")
    table_error: str | None = Field(description="Why the item table on disk could not be loaded, if it could not.")


class Problem(BaseModel):
    detail: str
