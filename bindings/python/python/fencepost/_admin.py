"""The methods of a store that show or end what others hold and have run."""

from __future__ import annotations

import builtins

from . import _native, _options
from ._calls import block, run
from ._options import Duration
from ._records import Contender, JobCheck, JobRecord, JobSummary


class Admin:
    _native: _native.Store

    def list(self, prefix: str = "") -> builtins.list[Contender]:
        """The holders and waiters of the locks whose names start with ``prefix``, in queue order."""
        return block(self._native.list(prefix))

    async def list_async(self, prefix: str = "") -> builtins.list[Contender]:
        """As ``list``."""
        return await run(self._native.list(prefix))

    def revoke(
        self, name: str, *, token: int | None = None
    ) -> builtins.list[Contender]:
        """Ends the grants of a lock, or only the one with ``token``, and returns them.

        The lock passes on at once, while the old holder learns of it with its next renewal. Until
        then nothing but a fence keeps the two apart.
        """
        return block(self._native.revoke(name, _options.count("token", token, bits=63)))

    async def revoke_async(
        self, name: str, *, token: int | None = None
    ) -> builtins.list[Contender]:
        """As ``revoke``."""
        return await run(
            self._native.revoke(name, _options.count("token", token, bits=63))
        )

    def check(self, sequencer: str) -> bool:
        """Asks the store whether this grant is still held. That is weaker than a fence."""
        return block(self._native.check(sequencer))

    async def check_async(self, sequencer: str) -> bool:
        """As ``check``."""
        return await run(self._native.check(sequencer))

    def issuer(self) -> str:
        """The id that this store's tokens carry."""
        return block(self._native.issuer())

    async def issuer_async(self) -> str:
        """As ``issuer``."""
        return await run(self._native.issuer())

    def job(self, name: str, *, key: str | None = None) -> JobRecord | None:
        """The latest attempt at a job, or at one of its keys."""
        return block(self._native.job(name, key))

    async def job_async(self, name: str, *, key: str | None = None) -> JobRecord | None:
        """As ``job``."""
        return await run(self._native.job(name, key))

    def jobs(self, prefix: str = "") -> builtins.list[JobSummary]:
        """The jobs whose names start with ``prefix``, by name."""
        return block(self._native.jobs(prefix))

    async def jobs_async(self, prefix: str = "") -> builtins.list[JobSummary]:
        """As ``jobs``."""
        return await run(self._native.jobs(prefix))

    def job_history(self, name: str) -> builtins.list[JobRecord]:
        """A job's latest attempts, newest first."""
        return block(self._native.job_history(name))

    async def job_history_async(self, name: str) -> builtins.list[JobRecord]:
        """As ``job_history``."""
        return await run(self._native.job_history(name))

    def check_job(self, name: str, *, grace: Duration = 0) -> JobCheck:
        """For monitoring: whether the latest period that has been due for ``grace`` is done."""
        return block(self._native.check_job(name, _options.seconds("grace", grace)))

    async def check_job_async(self, name: str, *, grace: Duration = 0) -> JobCheck:
        """As ``check_job``."""
        return await run(self._native.check_job(name, _options.seconds("grace", grace)))

    def clear_job(self, name: str, *, key: str | None = None) -> bool:
        """Forgets a job or one of its keys, so that it runs again, and says whether it was known.

        Raises ``Busy`` while the job is running.
        """
        return block(self._native.clear_job(name, key))

    async def clear_job_async(self, name: str, *, key: str | None = None) -> bool:
        """As ``clear_job``."""
        return await run(self._native.clear_job(name, key))
