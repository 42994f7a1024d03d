"""What the fenced transactions of all drivers share."""

from __future__ import annotations

import sys
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, Protocol

from . import _options
from ._dialects import DIALECTS
from ._errors import Error, OutcomeUnknown, Stale, Unfit
from ._grant import Grant, GrantSet

# The arguments of `cursor.execute`: SQL, and perhaps its parameters.
Statement = tuple[Any, ...]

PING: Statement = ("SELECT 1",)

# A successor waits 3 s before it ends a connection, so a shorter transaction needs no ping.
_PING_AFTER = 1.0


class DbApiConnection(Protocol):
    def cursor(self) -> Any: ...


def execute(connection: DbApiConnection, statements: Iterable[Statement]) -> None:
    with closing(connection.cursor()) as cursor:
        for statement in statements:
            cursor.execute(*statement)


class Plan:
    """The statements that fence one transaction.

    ``database`` tells it from others, so that a grant enters each only once. ``placeholder`` is how
    the driver spells the parameter ``sequencer``. ``outer`` has the sequencers of enclosing blocks.
    """

    def __init__(
        self,
        grant: Grant | GrantSet,
        vendor: str,
        database: Hashable,
        placeholder: str,
        outer: Sequence[str] = (),
    ) -> None:
        if not isinstance(grant, (Grant, GrantSet)):
            raise _options.wrong_type("grant", "a Grant", grant)
        if vendor not in DIALECTS:
            known = ", ".join(DIALECTS)
            raise Unfit(
                f"there is no fence for {vendor} tables\n  there is one for {known}"
            )
        self._dialect, self._database = DIALECTS[vendor], database
        self._placeholder, self._outer = placeholder, outer
        self._grants = [grant] if isinstance(grant, Grant) else list(grant)
        self._own = [one._sequencer_for(self._dialect.is_local) for one in self._grants]
        self.sequencers = [*outer, *self._own]
        self._began = time.monotonic()
        self._handled_outside = sys.exc_info()[1]
        self.commit_may_be_sent = self.has_committed = False

    def must_enter(self) -> bool:
        return any(
            self._database not in grant._entered_databases for grant in self._grants
        )

    def entering(self) -> list[Statement]:
        """For a transaction of their own. Call ``entered`` once that has committed."""
        first = [(sql,) for sql in self._dialect.before_enter]
        return [*first, *self._for_each_grant(self._dialect.enter)]

    def entered(self) -> None:
        for grant in self._grants:
            grant._entered_databases.add(self._database)

    def presenting(self) -> list[Statement]:
        """For the start of the fenced transaction."""
        last = [(sql,) for sql in self._dialect.declare(self.sequencers)]
        return [*self._for_each_grant(self._dialect.hold), *last]

    def needs_ping(self) -> bool:
        """Whether to ping before the commit, whose own failure would leave the outcome unknown."""
        return time.monotonic() - self._began > _PING_AFTER

    def committed(self) -> None:
        self.has_committed = True

    def checking(self) -> list[Statement]:
        """These fail if the grant is stale, and change nothing."""
        return self._for_each_grant(self._dialect.hold)

    def withdrawing(self) -> list[Statement]:
        """Undoes what ``presenting`` leaves on the connection, if anything. It can be repeated."""
        return [(sql,) for sql in self._dialect.declare(self._outer)]

    def _for_each_grant(self, template: str) -> list[Statement]:
        sql = template.format(self._placeholder)
        return [(sql, {"sequencer": sequencer}) for sequencer in self._own]

    @contextmanager
    def translating(self, kind: type[Exception]) -> Iterator[None]:
        """Turns a refusal into Fencepost's exception. ``kind`` is the driver's or its wrapper's."""
        try:
            yield
        except kind as error:
            if not self.has_committed and (refusal := self._refusal(error)):
                raise refusal from error
            raise

    @contextmanager
    def explaining_disconnect(self, error: Exception) -> Iterator[None]:
        """Its block runs ``checking`` on a new connection. If this returns, ``error`` stands."""
        if self.commit_may_be_sent:
            raise OutcomeUnknown(
                "the connection ended during the commit, which may have taken effect\n"
                "  read the data before you repeat the transaction"
            ) from error
        try:
            yield
        except Exception as answer:  # noqa: BLE001 - any other failure leaves `error`
            if isinstance(refusal := self._refusal(answer), Stale):
                raise refusal from error

    def _refusal(self, error: BaseException | None) -> Error | None:
        # In SQLite a refusal also ends all savepoints, so the failure to roll back to one hides it.
        # What the caller was handling when the block began is about another transaction.
        while isinstance(error, Exception) and error is not self._handled_outside:
            if isinstance(error, Error):
                break
            if refusal := self._dialect.refusal(error):
                return refusal
            error = error.__context__
        return None
