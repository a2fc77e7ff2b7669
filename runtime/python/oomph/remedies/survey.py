"""Gathers what remedies are written from."""


def install() -> None:
    """Starts to watch."""
