"""Checks the expression of `where`, and finds the fields that it uses. It runs in a duckdb that can reach nothing."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from tok_assets.errors import UserError

_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "threads": 1,
}
_KEYWORDS = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?", re.IGNORECASE)  # They parse as fields.
# duckdb marks most functions that differ between calls as volatile, but not those that differ between runs.
_CHANGING = re.compile(
    r"(get_)?current_\w+|pg_\w+|\w*now|today|ag[eo]|(transaction|txid)_\w+|version|get(env|variable)"
)
_REFUSED = {"SUBQUERY": "a subquery", "WINDOW": "a window function", "STAR": "* or COLUMNS", "PARAMETER": "a parameter"}
_REFUSED |= {"POSITIONAL_REFERENCE": "a column's number"}


def connect() -> Any:
    import duckdb

    connection = duckdb.connect(config=dict[str, Any](_SEALED))
    connection.execute("SET TimeZone = 'UTC'; SET python_enable_replacements = false; SET lock_configuration = true")
    return connection


def query_of(where: str) -> str:
    return f"SELECT ({where}\n) FROM documents"


@functools.cache
def fields_of(where: str) -> tuple[str, ...]:
    """The fields, as dotted paths. Raises unless this is one expression whose value depends on them alone."""
    try:
        fields = tuple(dict.fromkeys(_fields_in(where)))
    except RecursionError:
        raise refusal(where, "it is nested too deeply") from None
    spellings: dict[str, str] = {}
    for field in fields:
        for name in itertools.accumulate(field.split("."), "{}.{}".format):
            if (other := spellings.setdefault(name.lower(), name)) != name:
                raise refusal(where, f"SQL cannot tell `{other}` from `{name}`. Use only one of them")
    return fields


def _fields_in(where: str) -> Iterator[str]:
    with connect() as connection:
        plain, parsed = (
            msgspec.json.decode(connection.execute("SELECT json_serialize_sql(?)", [query]).fetchone()[0])
            for query in (query_of("true"), query_of(where))
        )
        rows = connection.execute("SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'")
        volatile = {name for (name,) in rows.fetchall()}
    if parsed["error"]:
        raise refusal(where, f"it is not valid SQL ({parsed['error_message']})")
    expressions = parsed["statements"][0]["node"].get("select_list", [])
    if len(expressions) != 1 or _outline(parsed) != _outline(plain):
        raise refusal(where, "it must be one expression, such as score >= 3")
    for node, variables in _nodes(expressions, frozenset()):
        name = node.get("function_name", "").lower() or ".".join(node.get("column_names", ()))
        if node["class"] in _REFUSED:
            raise refusal(where, f"it may look at one document only, and so cannot hold {_REFUSED[node['class']]}")
        is_changing = name in volatile or _CHANGING.fullmatch(name)
        if (node["class"] == "FUNCTION" and is_changing) or _KEYWORDS.fullmatch(name):
            raise refusal(where, f"{name} is not repeatable. Write a fixed date, or set `sample` for a random share")
        path = node.get("column_names")
        if node["class"] == "FUNCTION" and node.get("schema") != "main":
            path = node["qualified_name"]["path"][:-1]  # In `text.lower()`, `text` parses as a schema.
        if path and path[0].lower() not in variables:
            field = ".".join(path)
            yield field.lower() if field.lower() in ("text", "path") else field


def refusal(where: str, why: str) -> UserError:
    return UserError(f"where = {where!r:.200}: {why}.")


def _outline(tree: Any) -> Any:
    """A parsed query without the expressions that it selects."""
    if isinstance(tree, dict):
        return {key: _outline(value) for key, value in tree.items() if not key.startswith(("select_list", "query_loc"))}
    return [*map(_outline, tree)] if isinstance(tree, list) else tree


def _nodes(tree: Any, variables: frozenset[str]) -> Iterator[tuple[dict[str, Any], frozenset[str]]]:
    """Each expression in a parsed tree, with the variables of the lambdas around it."""
    if isinstance(tree, dict):
        if tree.get("syntax_type") == "LAMBDA_KEYWORD":
            named = (node.get("column_names") for node, _ in _nodes(tree["lhs"], variables))
            variables |= {path[0].lower() for path in named if path}
        if "class" in tree:
            yield tree, variables
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child, variables)
