"""An exception for each status of the C library."""

from typing import ClassVar


class WeftError(Exception):
    """The base of every failure that Weft reports. `status` is the C library's weft_status."""

    status: ClassVar[int]


class ArgumentError(WeftError, ValueError):
    """A malformed or oversized batch, or another argument that cannot be used."""

    status = 1


class SettingsError(WeftError, ValueError):
    """An unknown key, a bad value, or settings that conflict."""

    status = 2


class StateError(WeftError):
    """A call out of order, after close, or from inside a callback."""

    status = 3


class NotFoundError(WeftError, LookupError):
    """No such file, checkpoint, parameter or metric."""

    status = 4


class FormatError(WeftError):
    """A file is empty, truncated, malformed or damaged."""

    status = 5


class UnsupportedError(WeftError):
    """Well formed, but Weft cannot do it."""

    status = 6


class OutOfMemoryError(WeftError, MemoryError):
    """The work does not fit in memory."""

    status = 7


class StorageError(WeftError, OSError):
    """A file could not be read or written."""

    status = 8


class BusyError(WeftError):
    """Another process or engine holds the folder."""

    status = 9


class CallbackError(WeftError):
    """A function of the caller's raised; `__cause__` is what it raised."""

    status = 10


class DivergedError(WeftError):
    """Training can make no more progress."""

    status = 11


class InternalError(WeftError):
    """A fault in Weft."""

    status = 12


class RankLostError(WeftError):
    """Another process of the job ended or stopped answering."""

    status = 13


class DeviceError(WeftError):
    """The GPU failed, and what it held is lost."""

    status = 14


BY_STATUS = {error.status: error for error in WeftError.__subclasses__()}
