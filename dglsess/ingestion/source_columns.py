"""A source's selectable columns, and the SQL that projects them and unnests their lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from dglsess.ingestion.database import quote_literal

DROP_REASON = "drop_reason"  # the alias of the column that tells why a row is not an event


@dataclass(frozen=True)
class Column:
    """A name, and the expression of its value: VARCHAR, nested in `depth` lists.

    With a `pointer`, `sql` is a JSON document and `convert` maps the JSON at that pointer to the value.
    """

    name: str
    sql: str
    depth: int = 0
    may_hold_json: bool = False  # it is free text that has not been inspected yet
    pointer: str | None = None
    convert: Callable[[str], str] = str

    def build_expression(self) -> str:
        """Return the value as one self-contained expression."""
        if self.pointer is None:
            return self.sql
        return self.convert(f"json_extract({self.sql}, {quote_literal(self.pointer)})")


def build_projection(relation: str, columns: Mapping[str, Column]) -> str:
    """Return a query for `columns` (alias -> column) that has one row for each row of the query `relation`."""
    pointers: dict[str, list[str]] = {}  # by document, so that each document is parsed once
    expressions = []
    for alias, column in columns.items():
        value = column.sql
        if column.pointer is not None:
            pointers.setdefault(column.sql, []).append(quote_literal(column.pointer))
            value = column.convert(f"extracted{list(pointers).index(column.sql)}[{len(pointers[column.sql])}]")
        expressions.append(f"{value} AS {alias}")
    if pointers:
        extractions = (
            f"json_extract({document}, [{', '.join(paths)}]) AS extracted{index}"
            for index, (document, paths) in enumerate(pointers.items())
        )
        relation = f"SELECT *, {', '.join(extractions)} FROM ({relation})"
    return f"SELECT {', '.join(expressions)} FROM ({relation})"


def build_unnesting(projection: str, columns: Mapping[str, Column]) -> str:
    """Return `projection` with a row for each list element, and with the element's position as `list_index`.

    Lists of the same depth are zipped, and the query fails if their lengths differ. An empty list gives one row.
    """
    max_depth = max(column.depth for column in columns.values())
    if not max_depth:
        return f"SELECT *, 0 AS list_index FROM ({projection})"
    query = projection
    for depth in range(1, max_depth + 1):
        lists = [alias for alias, column in columns.items() if column.depth >= depth]
        length = f"greatest(1, {', '.join(f'len({alias})' for alias in lists)})"
        if len(zipped := [alias for alias in lists if alias != DROP_REASON]) > 1:
            lengths = ", ".join(f"len({alias})" for alias in zipped)
            names = " and ".join(repr(columns[alias].name) for alias in zipped)
            message = quote_literal(f"the lists {names} are read in parallel, but in one row their lengths differ: ")
            length = f"if(least({lengths}) <> greatest({lengths}), error({message} || [{lengths}]::VARCHAR), {length})"
        values = ", ".join(f"unnest({alias}) AS {alias}" if alias in lists else alias for alias in columns)
        query = f"SELECT {values}, unnest(range({length}))::INTEGER AS list_index FROM ({query})"
    return query
