"""Users' text, on its way to a terminal or a log."""


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal would obey or hide written as an escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
