"""What `init` adds for web pages: their language, and the steps that clean them."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tokenmill.corpus.cleaning import RowFilter
from tokenmill.io.parts import Part
from tokenmill.io.readers import ReadOptions

FORMATS = ("warc", "wet", "html")
PAGES_TO_READ = 400
CLEANING = """\
  # Undo mojibake, keep prose in the source's language, and mask e-mails, phones and IP addresses.
  filters: [repair, language, quality, pii]
  line_dedup: true  # Remove the menus and footers that many pages of a site share.
  dedup: true  # Keep only the first copy of each document,
  near_dedup: true  # and the first of those that are nearly the same.
"""
_MODEL = "filters: [{language: {model: cis-lmu/glotlid}}]  # The default one cannot tell it."
_ANY_LANGUAGE = "filters: [{language: false}]  # To keep one language, name it and remove this."


class Crawl(NamedTuple):
    """What the first pages of a crawl's files show."""

    language: str | None
    keys: list[str]
    """The lines that its source gets in the recipe."""
    finding: str | None
    """What the user should check, if the language does not come from a name."""
    page_bytes: float


def examine_crawl(parts: Sequence[Part], language: str | None) -> Crawl:
    """Read some pages of each file. With no `language`, take that of most pages, if one has it."""
    from tokenmill.corpus.filters import cld2
    from tokenmill.corpus.filters.language_codes import labels_for, tag_of

    pages: list[bytes] = []
    for part in parts:
        with Path(part.path).open("rb") as file:
            documents = RowFilter(ReadOptions(on_error="skip")).documents(part, file)
            pages += (text for _, text, *_ in islice(documents, PAGES_TO_READ // len(parts)))
    finding = None
    if not language:
        counts = Counter(filter(None, map(_language_of, pages)))
        main = counts.most_common(3)
        language = main[0][0] if main and 2 * main[0][1] > counts.total() else None
        shares = ", ".join(f"{code} {n / counts.total():.0%}" for code, n in main) or "unknown"
        kept = f"Only {language} is kept: check that" if language else "All languages are kept"
        finding = f"the languages of its first pages are {shares}. {kept}."
    keys = ["keep_fields: [url]  # `line_dedup` compares the pages of each site."]
    if not language:
        keys.append(_ANY_LANGUAGE)
    elif not (labels := labels_for(tag := tag_of(language), cld2.labels().values())) or all(
        cld2.mistakes(tag, labels).values()
    ):
        keys.append(_MODEL)
    return Crawl(language, keys, finding, sum(map(len, pages)) / max(len(pages), 1))


def _language_of(page: bytes) -> str | None:
    import pycld2

    text = "".join(
        filter(str.isprintable, page[:20_000].decode(errors="ignore").replace("\n", " "))
    )
    code: str = pycld2.detect(text, isPlainText=True)[2][0][1]
    return None if code == "un" or code.startswith("xx") else code
