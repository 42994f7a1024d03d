"""Fenced transactions for Django, and stores from its settings."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote, urlencode

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from ._errors import InvalidInput
from ._grant import Grant, GrantSet
from ._sql import PING, Plan, execute

__all__ = ["atomic", "url"]

# These OPTIONS are for Django or its driver, and say nothing of where or how to connect.
_NOT_FOR_THE_SERVER = {
    "assume_role",
    "charset",
    "client_encoding",
    "collation",
    "context",
    "cursor_factory",
    "init_command",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
    "sql_mode",
    "use_unicode",
}


@contextmanager
def atomic(grant: Grant | GrantSet, using: str | None = None) -> Iterator[None]:
    """Takes the place of ``transaction.atomic(using)``, and fences that transaction.

    The first one of a grant enters the fence. ``Stale`` means that a newer grant has entered, and
    that nothing was written. Nothing stays on the connection afterwards.

    Inside another ``atomic``, as under ``ATOMIC_REQUESTS``, this is a savepoint. Except in SQLite,
    the grant must then have entered before: ``grant.enter(fencepost.django.url())``.
    """
    using = using or DEFAULT_DB_ALIAS
    connection = connections[using]
    outer = getattr(connection, "_fencepost_sequencers", ())
    plan = Plan(grant, connection.vendor, ("django", using), "%(sequencer)s", outer)
    commits, driver = connection.get_autocommit(), connection.connection
    try:
        with plan.translating(Error):
            if plan.must_enter() and commits:
                with transaction.atomic(using):
                    execute(connection, plan.entering())
                plan.entered()
            connection._fencepost_sequencers = plan.sequencers
            try:
                with transaction.atomic(using):
                    if commits:
                        # Ahead of the block's own hooks, whose errors undo nothing.
                        connection.on_commit(plan.committed)
                    execute(connection, plan.presenting())
                    yield
                    if plan.needs_ping() and not connection.needs_rollback:
                        execute(connection, [PING])
                    plan.commit_may_be_sent = commits
            finally:
                connection._fencepost_sequencers = outer
                _withdraw(connection, plan)
    except Error as error:
        if _is_closed(driver) and not plan.has_committed:
            with plan.explaining_disconnect(error), closing(connection.copy()) as other:
                other.set_autocommit(False)
                execute(other, plan.checking())
        raise


def _is_closed(driver: Any) -> bool:
    """Postgres's drivers have the first attribute, and MySQL's the second."""
    return bool(getattr(driver, "closed", False) or not getattr(driver, "open", True))


def _withdraw(connection: Any, plan: Plan) -> None:
    """Through the driver, since Django runs nothing in a transaction that has failed."""
    if plan.withdrawing() and connection.connection is not None:
        try:
            execute(connection.connection, plan.withdrawing())
        except connection.Database.Error:
            # It may still present the grant, so no one else must get it.
            connection.close()


def url(using: str | None = None) -> str:
    """The URL of a Postgres or MySQL database in ``settings.DATABASES``, with its password.

    Pass it to ``fencepost.open`` or ``Grant.enter``.
    """
    connection = connections[using or DEFAULT_DB_ALIAS]
    settings = connection.settings_dict
    options = {
        name: value
        for name, value in settings["OPTIONS"].items()
        if name not in _NOT_FOR_THE_SERVER and value is not None
    }
    if connection.vendor == "postgresql":
        return _postgres_url(settings, options)
    if connection.vendor == "mysql":
        return _mysql_url(settings, options)
    raise InvalidInput(
        f"cannot make a URL from the settings of a {connection.vendor} database\n"
        "  pass the store's URL to fencepost.open()"
    )


def _postgres_url(settings: dict[str, Any], options: dict[str, Any]) -> str:
    # The same one wins as in Django.
    if settings["NAME"]:
        options.setdefault("dbname", settings["NAME"])
    for name in ("USER", "PASSWORD", "HOST", "PORT"):
        if settings[name]:
            options[name.lower()] = settings[name]
    return "postgresql://?" + urlencode(options, quote_via=quote)


def _mysql_url(settings: dict[str, Any], options: dict[str, Any]) -> str:
    """An option that the library does not know is passed on, for it to refuse."""
    options |= {f"ssl-{name}": file for name, file in options.pop("ssl", {}).items()}
    host = settings["HOST"] or "localhost"
    if host.startswith("/"):
        options["socket"], host = host, "localhost"
    host = f"[{host}]" if ":" in host else host
    user, password, name = (
        quote(settings[key], safe="") for key in ("USER", "PASSWORD", "NAME")
    )
    query = urlencode(options, quote_via=quote)
    return f"mysql://{user}:{password}@{host}:{settings['PORT'] or 3306}/{name}?{query}"
