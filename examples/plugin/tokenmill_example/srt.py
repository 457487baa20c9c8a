"""Reads SubRip subtitles. Each subtitle is one document, without its number and times."""

import re
from collections.abc import Iterator
from itertools import groupby

from tokenmill.plugins import Failure, Input, Reader

TIMES = re.compile(r"\d+:\d\d:\d\d[,.]\d+ --> \d+:\d\d:\d\d[,.]\d+")
NO_TIMES = Failure("no_times", "a subtitle must start with its number and its times. Add them.")


def read(source: Input) -> Iterator[tuple[int, str | Failure]]:
    """Yield the first line number and the text of each subtitle."""
    lines = enumerate((line.rstrip("\r\n") for line in source.text()), 1)
    for has_text, block in groupby(lines, key=lambda line: bool(line[1].strip())):
        if has_text:
            numbers, texts = zip(*block, strict=True)
            is_subtitle = len(texts) > 1 and TIMES.match(texts[1])
            yield numbers[0], "\n".join(texts[2:]) if is_subtitle else NO_TIMES


READER = Reader(suffixes=(".srt",), read=read)
