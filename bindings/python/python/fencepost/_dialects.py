"""The statements and the errors of each database's fence."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ._errors import Error, InvalidInput, Refused, Stale, Unfit, Unreachable


@dataclass(frozen=True)
class Dialect:
    """One database's fence. In a statement, ``{}`` stands for the sequencer."""

    enter: str
    hold: str
    """Checks the mark, and holds it until the transaction ends."""
    refusal: Callable[[BaseException], Error | None]
    """Reads the driver's own exception."""
    before_enter: tuple[str, ...] = ()
    declare: Callable[[Sequence[str]], list[str]] = lambda _: []
    """Makes a connection present exactly these sequencers, where that outlasts a transaction.

    A sequencer's alphabet needs no quoting.
    """
    is_local: bool = False


_CODES: dict[object, type[Error]] = {
    "ZF001": Stale,
    "ZF002": Refused,
    "ZF003": InvalidInput,
    "ZF004": Unreachable,
    "ZF005": Unfit,
}


def _no_fence() -> Error:
    return Unfit("this database has no fence\n  run `fencepost fence install URL`")


def already_open() -> Error:
    return InvalidInput(
        "this connection has a transaction open\n  commit it or roll it back first"
    )


def _postgres_refusal(error: BaseException) -> Error | None:
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    if state == "3F000" and "fencepost" in str(error):
        return _no_fence()
    if state not in _CODES:
        return None
    if report := getattr(error, "diag", None):
        parts = [report.message_primary, report.message_detail, report.message_hint]
    else:
        # SQLAlchemy wraps asyncpg's exception once more.
        inner = error.__cause__ or error
        parts = [getattr(inner, part, None) for part in ("message", "detail", "hint")]
    lines = "\n".join(filter(None, parts)) or str(error)
    return _CODES[state](lines.replace("\n", "\n  "))


# mysqlclient gives no SQLSTATE, so the fence's messages stand in for it.
_MYSQL_MESSAGES = {
    r"refused: token \d+ is stale": Stale,
    r"refused: (no sequencer|token|a key column|the grant|it belongs to issuer)": Refused,
    r"malformed sequencer|call fencepost_enter outside": InvalidInput,
    r"the mark is blocked": Unreachable,
    r"the mark is damaged": Unfit,
}
_MYSQL_SIGNAL, _MYSQL_NO_PROCEDURE = 1644, 1305


def _mysql_refusal(error: BaseException) -> Error | None:
    number, message, *_ = *error.args, None, None
    if number == _MYSQL_NO_PROCEDURE and "fencepost_" in str(message):
        return _no_fence()
    for pattern, kind in _MYSQL_MESSAGES.items():
        if number == _MYSQL_SIGNAL and re.match(pattern, str(message)):
            return kind(message)
    return None


def _mysql_declare(sequencers: Sequence[str]) -> list[str]:
    return [f"SET @fencepost_sequencer = NULLIF('{','.join(sequencers)}', '')"]


def _sqlite_refusal(error: BaseException) -> Error | None:
    if str(error).startswith("no such table: fencepost_enter"):
        return _no_fence()
    found = re.match(r"fencepost (ZF00[1-5]): (.*)", str(error))
    return _CODES[found[1]](found[2]) if found else None


def _sqlite_declare(sequencers: Sequence[str]) -> list[str]:
    rows = ", ".join(f"('{sequencer}')" for sequencer in sequencers)
    drop = "DROP TRIGGER IF EXISTS temp.fencepost_present"
    create = (
        "CREATE TEMP TRIGGER fencepost_present INSTEAD OF INSERT ON main.fencepost_ask "
        f"BEGIN INSERT INTO fencepost_presented VALUES {rows}; END"
    )
    return [drop, create] if rows else [drop]


_MYSQL = Dialect(
    enter="CALL fencepost_enter({})",
    hold="CALL fencepost_present({})",
    declare=_mysql_declare,
    refusal=_mysql_refusal,
)

# By the names that Django and SQLAlchemy give them.
DIALECTS = {
    "postgresql": Dialect(
        before_enter=("SET TRANSACTION ISOLATION LEVEL READ COMMITTED",),
        enter="SELECT fencepost.enter({})",
        hold="SELECT fencepost.present({})",
        refusal=_postgres_refusal,
    ),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "sqlite": Dialect(
        enter="INSERT INTO fencepost_enter VALUES ({})",
        # Entering again takes the file's write lock, so no one else can move the mark.
        hold="INSERT INTO fencepost_enter VALUES ({})",
        declare=_sqlite_declare,
        refusal=_sqlite_refusal,
        is_local=True,
    ),
}
