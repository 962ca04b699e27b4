"""The failures that a user can act on."""


class GpuboltzError(ValueError):
    """Bad input or an unusable machine. The message is one line that names the cause."""


class NotInstalled(GpuboltzError):
    """This machine lacks a backend's library or driver altogether."""


class Diverged(GpuboltzError):
    """Training left the range of numbers in which a model means anything."""


class Unfinished(BaseException):
    """Training saved its state and stopped before its end. Running it again continues it.

    Like the KeyboardInterrupt that it can stand for, it passes through ``except Exception``.
    """
