"""What the fenced transactions of all drivers share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, Protocol

from . import _options
from ._dialects import DIALECTS
from ._errors import Unfit
from ._grant import Grant, GrantSet

# The arguments of `cursor.execute`: SQL, and perhaps its parameters.
Statement = tuple[Any, ...]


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
            # In SQLite a refusal also ends all savepoints, so the failure to roll back to one hides it.
            raised: BaseException | None = error
            while isinstance(raised, Exception):
                if refusal := self._dialect.refusal(raised):
                    raise refusal from error
                raised = raised.__context__
            raise
