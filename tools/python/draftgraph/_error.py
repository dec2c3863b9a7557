"""The one exception that the library raises."""

from enum import IntEnum


class ErrorCode(IntEnum):
    """The numbers are those of the C interface's statuses."""

    INVALID_INPUT = 1  # a file, tensor or setting that cannot be used
    MISUSE = 2  # a call that breaks a capture rule or an interface's contract
    TIMEOUT = 3  # a peer missed a deadline
    PEER_FAILURE = 4  # another rank failed first
    OUT_OF_MEMORY = 5
    DEVICE = 6  # the driver or a kernel failed
    UNAVAILABLE = 7  # peer memory, NCCL, cuBLASLt or cuSOLVER cannot be used here
    QUEUE_FULL = 8  # an engine has as many waiting requests as it takes


class Error(Exception):
    """`culprit` is the rank that failed, stalled or died, where that is one of several."""

    __module__ = "draftgraph"

    def __init__(
        self, message: str, code: ErrorCode = ErrorCode.INVALID_INPUT, culprit: int | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.culprit = culprit


class BadIndexError(Error, IndexError):
    """Both, so that it is caught as the library's and as a sequence's."""
