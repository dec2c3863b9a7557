"""Text from files, models and flags stays text: it cannot steer a terminal or break a chart."""

import re
import sys

# Controls, what reorders or breaks a line, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object, keep: str = "") -> str:
    """With each such character written as its escape, but for those in `keep`."""
    return _UNSAFE.sub(
        lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text)
    )


def say(message: str) -> None:
    """One line of status."""
    print(printable(message), file=sys.stderr, flush=True)
