"""Reads SQLAlchemy's URLs as SQLAlchemy does, where the library would read them otherwise."""

from __future__ import annotations

import re
from typing import Protocol, TypeVar, runtime_checkable
from urllib.parse import unquote

T = TypeVar("T")


@runtime_checkable
class SqlAlchemyUrl(Protocol):
    def render_as_string(self, hide_password: bool) -> str: ...


def translated(given: SqlAlchemyUrl | T) -> str | T:
    """Leaves alone what is not certain to be SQLAlchemy's."""
    if isinstance(given, str):
        # Only SQLAlchemy names a driver, or means no file by the second spelling.
        found = re.fullmatch(
            r"sqlite\+\w+://(?:/(.*))?|sqlite:///(:memory:)",
            given.strip(),
            re.IGNORECASE,
        )
        return f"sqlite:{unquote(found[1] or found[2] or '')}" if found else given
    if not isinstance(given, SqlAlchemyUrl):
        return given
    from sqlalchemy import make_url

    rendered = given.render_as_string(hide_password=False)
    url = make_url(rendered)
    if url.get_backend_name() == "sqlite":
        # Its three slashes start a relative path.
        return f"sqlite:{url.database or ''}"
    # It writes a space in the query as a plus sign, which libpq keeps.
    address, mark, query = rendered.partition("?")
    return address + mark + query.replace("+", "%20")
