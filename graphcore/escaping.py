"""Showing text that comes from a user's file."""


def printable(text: object) -> str:
    """Text with its control characters escaped, so that a name cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
