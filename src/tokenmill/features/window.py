"""Which part of a passage is kept."""


def window_start(length: int, width: int, first: int, end: int) -> int:
    """Where a window of `width` starts so as to hold `first:end` of something `length` long.

    It stays at the head if that will do. Otherwise the span is in its middle, or, for one that is
    too long, at its start.
    """
    if end <= width:
        return 0
    margin = max(0, width - (end - first)) // 2
    return max(0, min(first - margin, length - width))
