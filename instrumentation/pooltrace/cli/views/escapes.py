"""Makes names, paths and SQL safe to show: a control character in them could otherwise drive the terminal."""


def printable(text: str) -> str:
    """Show control, format and other invisible characters as escapes, such as `\\x1b` and `\\u202e`."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode("ascii") for c in text)
