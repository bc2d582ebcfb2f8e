"""Assigning a log's columns to roles: the session, the item, the time, the behavior and so on."""

import re
from collections.abc import Sequence

from dglsess.data.names import find_column, normalize_column_name
from dglsess.data.options import Reading
from dglsess.errors import DglsessError
from dglsess.ingestion.tables import ReadMode

# A device's id does not change when its visitor logs in.
DEVICE_ID_NAMES = "userpseudoid anonymousid domainuserid visitorid visitor clientid"
# For each role, the usual names in tiers: a name in an earlier tier wins, and two in one tier are ambiguous.
USUAL_NAMES = {
    "session": [
        "sessionid session usersession sessionkey sid visitid sessid gasessionid domainsessionid",
        "visit invoiceno invoice",
    ],
    "user": ["userid user visitorid visitor customerid customer clientid uid userpseudoid", DEVICE_ID_NAMES],
    "item": [
        "itemid productid articleid skuid aid iid clickarticleid",
        "item product sku article asin movieid stockcode itemids productids",
        "items products",
    ],
    "time": [
        "timestamp time eventtime eventtimestamp ts datetime eventts clicktimestamp timestampms unixtime",
        "createdat occurredat eventdatetime",
        "date eventdate invoicedate",
    ],
    "behavior": [
        "behavior behaviour behaviortype behaviourtype eventtype event eventname action actiontype interactiontype",
        "type interaction",
    ],
}
# Roles that only support validation. They have no flag, and of several fitting columns the first is taken.
AUXILIARY_NAMES = {"event_id": ["eventid eventuuid messageid insertid hitid"], "quantity": ["quantity qty"]}
DATE_NAMES = ["date eventdate day eventday"]


def is_header(names: Sequence[str], reading: Reading) -> bool:
    """Return whether these cells could be a log's header: they name an item, and a session or a user."""

    def has_role(role: str) -> bool:
        requested = getattr(reading, role) or role
        expected = {*" ".join(USUAL_NAMES[role]).split(), normalize_column_name(requested)}
        expected.add(normalize_column_name(requested.partition(".")[0]))  # the column of a dotted path
        return any(normalize_column_name(name) in expected for name in names)

    return has_role("item") and (has_role("session") or has_role("user"))


def match_usual_names(names: Sequence[str], tiers: Sequence[str], allow_nested: bool = True) -> list[str]:
    """Return the names in the first tier that has any. Failing that, match the ends of dotted paths."""
    for depth in (0, 2, 1) if allow_nested else (0,):
        for tier in map(str.split, tiers):
            # The last two segments of `products.id` are read as `product.id`.
            paths = {name: re.sub(r"s\.(?=id$)", ".", name).split(".")[-depth:] for name in names}
            if matches := [name for name, path in paths.items() if normalize_column_name("".join(path)) in tier]:
                return matches
    return []


def get_flag(role: str) -> str:
    """Return the flag that names a role's column: `--context` for `context0`."""
    return "--" + role.rstrip("0123456789")


def assign_roles(source: str, names: Sequence[str], reading: Reading, mode: ReadMode) -> dict[str, str]:
    """Return role -> column. For inference, a column that `reading` names may be absent.

    Raises:
        DglsessError: A required column is absent, or two columns fit a role equally well.
    """
    listing = f"Its columns are: {', '.join(map(repr, names[:40]))}{', ...' * (len(names) > 40)}."
    requested = {role: name for role in (*USUAL_NAMES, "date") if (name := getattr(reading, role))}
    requested |= {f"context{index}": name for index, name in enumerate(reading.context)}
    if mode is ReadMode.TRAINING:
        requested |= {f"attribute{index}": name for index, name in enumerate(reading.attribute)}
    roles = {}
    for role, name in requested.items():
        if column := find_column(names, name):
            roles[role] = column
        elif mode is ReadMode.TRAINING and name.lower() != "none":
            paths = [path for path in names if path.lower().startswith(f"{name.lower()}.")]
            hint = f" It is an object: name one of its fields, such as {paths[0]!r}." if paths else ""
            raise DglsessError(f"{source} has no column {name!r} for {get_flag(role)}.{hint} {listing}")

    cuts_sessions = "user" in roles and "session" not in requested  # --user alone overrides a session column
    for role, tiers in USUAL_NAMES.items():
        if role in roles or requested.get(role, "").lower() == "none" or (role == "session" and cuts_sessions):
            continue
        unassigned = [name for name in names if name not in map(roles.get, (*USUAL_NAMES, "date"))]
        if role == "user" and "session" in roles:  # it only tells apart sessions that share an id
            matches = match_usual_names(unassigned, [DEVICE_ID_NAMES, *tiers])[:1]
        else:
            # A nested `type` or `date` usually describes something other than the event.
            matches = match_usual_names(unassigned, tiers, allow_nested=role not in ("time", "behavior"))
        if len(matches) > 1:
            options = " or ".join(map(repr, matches))
            raise DglsessError(f"In {source}, the {role} could be {options}: choose with --{role}. {listing}")
        if matches:
            roles[role] = matches[0]

    for name in roles.values():
        if names.count(name) > 1:
            raise DglsessError(f"{source} has two columns called {name!r}. Rename one of them.")
    if "item" not in roles:
        raise DglsessError(
            f"Found no item column in {source}: name it with --item, or name all columns with --header "
            f"if the file has no header. {listing}"
        )
    if "session" not in roles and not {"user", "time"} <= roles.keys():
        raise DglsessError(
            f"Found no session column in {source}: name it with --session, or give --user and --time "
            f"to cut sessions by inactivity. {listing}"
        )
    for role, tiers in AUXILIARY_NAMES.items():
        unassigned = [name for name in names if name not in roles.values()]
        if matches := match_usual_names(unassigned, tiers, allow_nested=False):
            roles[role] = matches[0]
    return roles
