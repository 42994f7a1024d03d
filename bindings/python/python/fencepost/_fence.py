"""Fences, which make a resource refuse a stale holder."""

from os import PathLike
from typing import TypeAlias

from . import _native, _options
from ._calls import block, run
from ._records import Mark
from ._urls import SqlAlchemyUrl, translated

Target: TypeAlias = str | PathLike[str]
Content: TypeAlias = bytes | bytearray | memoryview | str


class Entered:
    """A grant that has entered a fence.

    Each write replaces the whole target in one step, and raises ``Stale`` once a newer grant has
    entered. One that is interrupted leaves the old content or the new. A database or a service is
    written with its own client instead.
    """

    def __init__(self, native: _native.Entered) -> None:
        self._native = native

    def read(self) -> bytes | None:
        """The target's content, with every acknowledged write, or ``None`` if there is none yet."""
        return block(self._native.read())

    async def read_async(self) -> bytes | None:
        """As ``read``."""
        return await run(self._native.read())

    def write(self, content: Content) -> None:
        """Replaces the target with ``content``. Text is written as UTF-8."""
        block(self._native.write(_as_bytes(content)))

    async def write_async(self, content: Content) -> None:
        """As ``write``."""
        await run(self._native.write(_as_bytes(content)))

    def copy_from(self, source: Target) -> None:
        """Replaces the target with a copy of a file or directory, in constant memory."""
        block(self._native.copy_from(source))

    async def copy_from_async(self, source: Target) -> None:
        """As ``copy_from``."""
        await run(self._native.copy_from(source))


def settings(
    mode: int | None, content_type: str | None
) -> tuple[int | None, str | None]:
    return _options.count("mode", mode), content_type


def _as_bytes(content: Content) -> bytes:
    if isinstance(content, str):
        return content.encode()
    return content if isinstance(content, bytes) else memoryview(content).tobytes()


class Fence:
    """The fence of one target, from ``fencepost.fence``. A holder needs only ``Grant.enter``."""

    def __init__(self, native: _native.Fence) -> None:
        self._native = native

    @property
    def kind(self) -> str:
        """Such as ``"file"``, ``"s3"``, ``"postgres"`` or ``"http"``."""
        return self._native.kind

    def probe(self) -> None:
        """Raises if no grant could enter, so that no one waits for the lock in vain."""
        block(self._native.probe())

    async def probe_async(self) -> None:
        """As ``probe``."""
        await run(self._native.probe())

    def enter(
        self,
        sequencer: str,
        *,
        mode: int | None = None,
        content_type: str | None = None,
    ) -> Entered:
        """As ``Grant.enter``, for the grant with this sequencer, such as a detached one."""
        return Entered(
            block(self._native.enter(sequencer, settings(mode, content_type)))
        )

    async def enter_async(
        self,
        sequencer: str,
        *,
        mode: int | None = None,
        content_type: str | None = None,
    ) -> Entered:
        """As ``enter``."""
        return Entered(
            await run(self._native.enter(sequencer, settings(mode, content_type)))
        )

    def resume(
        self,
        sequencer: str,
        *,
        mode: int | None = None,
        content_type: str | None = None,
    ) -> Entered:
        """Writes for a grant that has entered in another process. It never moves the mark."""
        return Entered(
            block(self._native.resume(sequencer, settings(mode, content_type)))
        )

    async def resume_async(
        self,
        sequencer: str,
        *,
        mode: int | None = None,
        content_type: str | None = None,
    ) -> Entered:
        """As ``resume``."""
        return Entered(
            await run(self._native.resume(sequencer, settings(mode, content_type)))
        )

    def marks(self) -> list[Mark]:
        """A database has one mark for each lock, and other fences at most one."""
        return block(self._native.marks())

    async def marks_async(self) -> list[Mark]:
        """As ``marks``."""
        return await run(self._native.marks())

    def warnings(self) -> list[str]:
        """What an operator should know about the fence's set-up."""
        return block(self._native.warnings())

    async def warnings_async(self) -> list[str]:
        """As ``warnings``."""
        return await run(self._native.warnings())

    def reset(self, issuer: str, lock: str | None = None) -> None:
        """Hands the fence to the store with this ``Store.issuer``. Stop the old holders first.

        ``lock`` is a file's new lock, or the one mark to reset in a database.
        """
        block(self._native.reset(issuer, lock))

    async def reset_async(self, issuer: str, lock: str | None = None) -> None:
        """As ``reset``."""
        await run(self._native.reset(issuer, lock))

    def __repr__(self) -> str:
        return f"<fencepost.Fence {self.kind}>"


def fence(target: Target | SqlAlchemyUrl) -> Fence:
    """The fence of a path or URL, read as the command reads TARGET. Nothing is connected yet."""
    return Fence(_native.Fence(translated(target)))
