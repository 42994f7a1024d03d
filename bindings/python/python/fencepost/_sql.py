"""What the fenced transactions of all drivers share. A new kind of database is one more dialect."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import _options
from ._errors import Error, InvalidInput, Refused, Stale, Unfit, Unreachable
from ._grant import Grant, GrantSet

Statement = tuple[str, dict[str, str]]


@dataclass(frozen=True)
class Dialect:
    """One database's fence. In a statement, ``{}`` stands for the sequencer."""

    before_enter: tuple[str, ...]
    enter: str
    present: str
    refusal: Callable[[BaseException], Error | None]
    """Reads the driver's own exception."""


_POSTGRES_STATES: dict[object, type[Error]] = {
    "ZF001": Stale,
    "ZF002": Refused,
    "ZF003": InvalidInput,
    "ZF004": Unreachable,
    "ZF005": Unfit,
}


def _postgres_refusal(error: BaseException) -> Error | None:
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    if state == "3F000" and "fencepost" in str(error):
        return Unfit("this database has no fence\n  run `fencepost fence install URL`")
    if state not in _POSTGRES_STATES:
        return None
    if report := getattr(error, "diag", None):
        parts = [report.message_primary, report.message_detail, report.message_hint]
    else:
        # SQLAlchemy wraps asyncpg's exception once more.
        inner = error.__cause__ or error
        parts = [getattr(inner, part, None) for part in ("message", "detail", "hint")]
    lines = "\n".join(filter(None, parts)) or str(error)
    return _POSTGRES_STATES[state](lines.replace("\n", "\n  "))


_DIALECTS = {
    "postgresql": Dialect(
        before_enter=("SET TRANSACTION ISOLATION LEVEL READ COMMITTED",),
        enter="SELECT fencepost.enter({})",
        present="SELECT fencepost.present({})",
        refusal=_postgres_refusal,
    )
}


class Plan:
    """The statements that fence one transaction.

    ``database`` tells it from others, so that a grant enters each only once. ``placeholder`` is how
    the driver spells the parameter ``sequencer``.
    """

    def __init__(
        self, grant: Grant | GrantSet, vendor: str, database: Hashable, placeholder: str
    ) -> None:
        if not isinstance(grant, (Grant, GrantSet)):
            raise _options.wrong_type("grant", "a Grant", grant)
        if vendor not in _DIALECTS:
            known = ", ".join(_DIALECTS)
            raise Unfit(
                f"there is no fence for {vendor} tables\n  there is one for {known}"
            )
        self._dialect, self._database, self._placeholder = (
            _DIALECTS[vendor],
            database,
            placeholder,
        )
        self._grants = [grant] if isinstance(grant, Grant) else list(grant)
        self._sequencers = [
            one._sequencer_for(fence_is_local=False) for one in self._grants
        ]

    def must_enter(self) -> bool:
        return any(
            self._database not in grant._entered_databases for grant in self._grants
        )

    def entering(self) -> list[Statement]:
        """For a transaction of their own. Call ``entered`` once that has committed."""
        first: list[Statement] = [(sql, {}) for sql in self._dialect.before_enter]
        return first + self._for_each_grant(self._dialect.enter)

    def entered(self) -> None:
        for grant in self._grants:
            grant._entered_databases.add(self._database)

    def presenting(self) -> list[Statement]:
        """For the start of the fenced transaction. Their effect ends with it."""
        return self._for_each_grant(self._dialect.present)

    def _for_each_grant(self, template: str) -> list[Statement]:
        sql = template.format(self._placeholder)
        return [(sql, {"sequencer": sequencer}) for sequencer in self._sequencers]

    @contextmanager
    def translating(self, kind: type[Exception]) -> Iterator[None]:
        """Turns a refusal into Fencepost's exception. ``kind`` is the driver's or its wrapper's."""
        try:
            yield
        except kind as error:
            for raised in filter(None, (error, error.__cause__)):
                if refusal := self._dialect.refusal(raised):
                    raise refusal from error
            raise
