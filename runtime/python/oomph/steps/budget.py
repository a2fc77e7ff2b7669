"""How much of a real run's time goes into looks that no schedule asks for."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

SHARE_OF_THE_RUN = 0.01
# A run starts with so many seconds to spend, and never saves up more.
MOST_CREDIT = 2.0


class Budget:
    """Seconds that come in as the program runs."""

    def __init__(self) -> None:
        self._credit = MOST_CREDIT
        self._counted_at = time.monotonic()

    def has_room(self) -> bool:
        """Whether the looks so far have been paid for."""
        now = time.monotonic()
        self._credit = min(MOST_CREDIT, self._credit + SHARE_OF_THE_RUN * (now - self._counted_at))
        self._counted_at = now
        return self._credit > 0

    @contextlib.contextmanager
    def paying(self) -> Iterator[None]:
        """Charges the time that is spent inside."""
        start = time.monotonic()
        try:
            yield
        finally:
            self._credit -= time.monotonic() - start
