"""One exception for each kind of error."""


class Error(Exception):
    """Any error from a lock, a store or a fence.

    The first line of its text gives the cause, and the others the way out. It holds no password.
    """

    def __init_subclass__(cls) -> None:
        # Tracebacks and pickles then use the public name.
        if cls.__module__ == __name__:
            cls.__module__ = "fencepost"


Error.__module__ = "fencepost"


class InvalidInput(Error, ValueError):
    """A name, URL, duration or sequencer is malformed or past a limit."""


class Busy(Error):
    """Someone else holds the lock. The caller holds nothing."""


class Lost(Error):
    """The grant was revoked, reached ``max_hold``, or could not be renewed in time."""


class Stale(Error):
    """A newer grant has entered the fence. Nothing was written."""


class Refused(Error):
    """The fence turned the grant down for another reason. Nothing was written.

    The grant has not entered, is not exclusive, or is for another lock or store.
    """


class Unreachable(Error):
    """The store or fence did not answer, or is blocked by another process for now."""


class Denied(Error):
    """The store or fence rejected the credentials or their rights."""


class OutcomeUnknown(Error):
    """The request may or may not have taken effect."""


class Unfit(Error):
    """The store or fence cannot serve this purpose, or its data is damaged or too new."""


class IoError(Error, OSError):
    """A disk is full or read-only, or a file cannot be read or written."""


class Exhausted(Error):
    """A job has used up its ``attempts`` for this period, and is not done."""
