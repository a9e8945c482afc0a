"""Counts in messages."""


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Returns a count with its noun, as in "1 example", "1,200 examples" or "0.5 epochs".

    `plural` is for a noun that does not simply add an s, as in `counted(2, "box", "boxes")`.
    """
    number = f"{int(count):,}" if count % 1 == 0 else f"{count:,g}"
    if number == "1":
        return f"1 {noun}"
    return f"{number} {plural or noun + 's'}"
