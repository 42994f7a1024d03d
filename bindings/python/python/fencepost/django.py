"""Fenced transactions for Django, and stores from its settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlencode

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from ._errors import InvalidInput
from ._grant import Grant, GrantSet
from ._sql import Plan, Statement

__all__ = ["atomic", "url"]

# These OPTIONS are for Django or its driver, and say nothing of where or how to connect.
_NOT_FOR_THE_SERVER = {
    "assume_role",
    "client_encoding",
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}


@contextmanager
def atomic(grant: Grant | GrantSet, using: str | None = None) -> Iterator[None]:
    """Takes the place of ``transaction.atomic(using)``, and fences that transaction.

    The first one of a grant enters the fence. ``Stale`` means that a newer grant has entered, and
    that nothing was written. Nothing stays on the connection afterwards.

    Inside another ``atomic``, as under ``ATOMIC_REQUESTS``, this is a savepoint, and the grant must
    have entered before: ``grant.enter(fencepost.django.url())``.
    """
    using = using or DEFAULT_DB_ALIAS
    connection = connections[using]
    plan = Plan(grant, connection.vendor, ("django", using), "%(sequencer)s")
    with plan.translating(Error):
        if plan.must_enter() and connection.get_autocommit():
            with transaction.atomic(using):
                _execute(using, plan.entering())
            plan.entered()
        with transaction.atomic(using):
            _execute(using, plan.presenting())
            yield


def _execute(using: str, statements: list[Statement]) -> None:
    with connections[using].cursor() as cursor:
        for sql, parameters in statements:
            cursor.execute(sql, parameters or None)


def url(using: str | None = None) -> str:
    """The URL of a Postgres database in ``settings.DATABASES``, with its password.

    Pass it to ``fencepost.open`` or ``Grant.enter``.
    """
    connection = connections[using or DEFAULT_DB_ALIAS]
    if connection.vendor != "postgresql":
        raise InvalidInput(
            f"cannot make a URL from the settings of a {connection.vendor} database\n"
            "  pass the store's URL to fencepost.open()"
        )
    settings = connection.settings_dict
    options = {
        name: value
        for name, value in settings["OPTIONS"].items()
        if name not in _NOT_FOR_THE_SERVER and value is not None
    }
    # The same one wins as in Django.
    if settings["NAME"]:
        options.setdefault("dbname", settings["NAME"])
    for name in ("USER", "PASSWORD", "HOST", "PORT"):
        if settings[name]:
            options[name.lower()] = settings[name]
    return "postgresql://?" + urlencode(options, quote_via=quote)
