"""HTML files: a document is the main text of a page, without its menus, footer and comments.

Resiliparse parses the page and writes its text. It judges each element by its tag and class alone,
so it is first given only the element that holds the page's prose.
"""

import codecs
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenmill.io.readers import MAX_DOCUMENT_BYTES, Failure, Input, Reader, Rows
from tokenmill.io.readers.fields import with_fields

if TYPE_CHECKING:
    from resiliparse.parse.html import HTMLTree

PAGE_TOO_LARGE = Failure("too_large", "the page is over the limit of 64 MiB. Split it.")
NOT_HTML = Failure("not_html", "binary data, and not a web page. Leave the file out.")

_BOMS = {codecs.BOM_UTF8: "utf-8-sig", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_DECLARATION = re.compile(
    rb"<!--.*?(?:-->|\Z)|<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=[\s\"']*([-\w:.]+)",
    re.IGNORECASE | re.DOTALL,
)
_HEAD_BYTES = 1 << 16
# Browsers read these encodings with their vendors' additions.
_SUPERSETS = {
    "big5": "big5hkscs",
    "euc_kr": "cp949",
    "gbk": "gb18030",
    "iso8859-11": "cp874",
    "shift_jis": "cp932",
}
_INVALID = "\ufdd0"
"""A code point that is no character. It stands for the bytes that could not be decoded."""
_SAVED_FROM = re.compile(r"<!-- saved from url=\(\d+\)(\S+)")

_PARAGRAPHS = "p, pre, :not(p) > br"
_BOXES = ":is(div, li, td, dd):not(:empty, :has(div, p, ul, table, a, svg, button, script, style))"
_ENOUGH = 1500
"""With this many characters in paragraphs, a page's many small boxes are not measured."""
_ASIDES = (
    "footer, aside, nav, [hidden], [aria-hidden=true], [role=dialog], [id*=cookie i], "
    "[id*=onetrust]"
)
_REPLIES = "#comments, .comments, .comment, noscript"
"""Where a page has its readers' comments, and a forum its posts."""
_SKIPPED = (
    "footer, img, area, svg, object, embed, rt, rp, figcaption, "
    "figure:not(:has(table, pre, blockquote)), "
    "[class*=caption i]:not(:has(p ~ p)), [class*=credit i]:not(:has(p))"
)
_IN_SENTENCES = "p :is(time, a[rel=tag], a[rel=author], a[itemprop], span[itemprop], .email)"
"""What Resiliparse takes for a page's metadata, even where it is a part of a sentence."""
_SHARE = 0.8
"""The share of a page's prose that its main element holds."""
_PARTS = ("section", "blockquote", "ul", "ol", "li", "dl", "table", "tbody", "tr")
"""The tags that hold a part of a text, however large that part is."""
_SHORTEST_ARTICLE = 200
_DEPTH = 4
"""Resiliparse takes a list that is fewer levels below the body for a menu."""
_TOO_DEEP = " > ".join("*" * 300)
"""Finds tags that were never closed. Judging each of many such elements takes quadratic time."""


def _undecodable(error: Any) -> tuple[str, int]:
    """Read an unassigned byte of Windows' code pages as browsers do, so that `repair` gets it."""
    byte = error.object[error.start]
    return chr(byte) if error.encoding == "charmap" and byte < 0xA0 else _INVALID, error.end


codecs.register_error("tokenmill.page", _undecodable)


def read_page(
    data: bytes,
    names: Sequence[str],
    fields: Mapping[str, object],
    *,
    charset: str | None = None,
    default: str | None = None,
) -> str | Failure:
    """Return a page's main text, with the fields of these names.

    Args:
        fields: What is known of the page from outside it. It adds `title`, and `url` if absent.
        charset: The encoding that the server declared.
        default: The encoding of a page that declares none, if not UTF-8.
    """
    from resiliparse.parse.html import HTMLTree

    encoding = _declared_encoding(data, charset) or default or "utf-8"
    # Crawlers cut long pages, perhaps inside a character.
    page = data.decode(encoding, "tokenmill.page").removesuffix(_INVALID)
    if "\0" in page[:1024] or page.startswith("%PDF-"):
        return NOT_HTML
    tree = HTMLTree.parse(page)
    known = {"title": tree.title, **fields, "url": fields.get("url") or _url(tree, page)}
    if _INVALID in (text := _main_text(tree)):
        fix = "Correct its <meta charset>, or if it has none, set encoding"
        return Failure("bad_encoding", f"the page is not valid {encoding}. {fix}.")
    return with_fields(text, known, names or ("url",))


def _declared_encoding(data: bytes, charset: str | None) -> str | None:
    """Return the codec that the byte-order mark names, or else the server, or else the page."""
    from resiliparse.parse.encoding import map_encoding_to_html5

    if name := _BOMS.get(data[:3]) or _BOMS.get(data[:2]):
        return name
    if not (charset and (name := map_encoding_to_html5(charset, False))):
        labels = (found[1] for found in _DECLARATION.finditer(data, 0, _HEAD_BYTES))
        names = (map_encoding_to_html5(label.decode(), False) for label in labels if label)
        # A declaration that could be read as ASCII is not in UTF-16.
        name = next((name for name in names if name and not name.startswith("utf-16")), None)
    return name and _SUPERSETS.get(name, name)


def _url(tree: "HTMLTree", page: str) -> str | None:
    """Return the address that a saved page gives for itself."""
    saved = _SAVED_FROM.search(page, 0, 1024)
    assert tree.document
    links = tree.document.query_selector_all('link[rel=canonical], meta[property="og:url"]')
    given = [link.getattr("href") or link.getattr("content") or "" for link in links.values()]
    return next((url.strip() for url in given if "//" in url), saved and saved[1])


def _main_text(tree: "HTMLTree") -> str:
    from resiliparse.extract.html2text import extract_plain_text

    if (body := tree.body) is None:
        return ""
    odd = body.query_selector(f"{_TOO_DEEP}, [hidden] main")  # One search is cheaper than two.
    if odd is not None and body.query_selector(_TOO_DEEP) is not None:
        skipped = [_ASIDES, ":is(ul, ol) :is(ul, ol)"]  # Each level of a list is indented more.
        return extract_plain_text(tree, list_bullets=False, alt_texts=False, skip_elements=skipped)
    if odd is not None and (hidden := odd.closest("[hidden]")):
        hidden.delattr("hidden")  # React sends a page's content hidden, and a script shows it.
    prose, is_forum = _prose(body, f"{_ASIDES}, {_REPLIES}"), False
    if prose.total() < _SHORTEST_ARTICLE:
        posts = _prose(body, _ASIDES)
        is_forum = posts.total() - prose.total() > _SHORTEST_ARTICLE
        prose = posts if is_forum else prose
    content = _main_element(body, prose)
    for words in content.query_selector_all(_IN_SENTENCES).values():
        words.replace_with(tree.create_text_node(words.text))
    nodes = body.child_nodes.values() if content == body else [content]
    headline = (outer := content.closest("article, main")) and outer.query_selector("h1")
    if headline and not (content.contains(headline) or headline.contains(content)):
        nodes.insert(0, headline)
    for _ in range(_DEPTH):
        # With several elements of this class, Resiliparse chooses no main element of its own.
        wrapper: Any = tree.create_element("div")
        wrapper.setattr("class", "main-content")
        wrapper.append(*nodes)
        nodes = [wrapper]
    body.replace_children(*nodes)
    return extract_plain_text(
        tree,
        main_content=True,
        list_bullets=False,
        noscript=is_forum,
        comments=is_forum,
        post_meta=False,
        skip_elements=[_SKIPPED],
    )


def _prose(body: Any, outside: str) -> Counter[Any]:
    """Return how many characters of paragraphs and lines each element has as its children."""
    sizes: Counter[Any] = Counter()
    for blocks in (_PARAGRAPHS, _BOXES):
        for node in body.query_selector_all(f":is({blocks}):not(:is({outside}) *)").values():
            block = node.prev if node.tag == "br" else node
            if block is not None and block.tag not in ("a", "script", "style"):
                sizes[node.parent] += len((block.text or "").strip())
        if sizes.total() >= _ENOUGH:
            break
    return +sizes


def _main_element(body: Any, prose: Counter[Any]) -> Any:
    """Return the innermost element with nearly all the prose, and let no class hide that prose."""
    element = max(prose, key=prose.__getitem__, default=body)
    outside, allowed = prose, (1 - _SHARE) * prose.total()
    while element != body:
        for name in {"id", "role", "aria-expanded"}.intersection(element.attrs):
            element.delattr(name)
        element.setattr("class", "article")
        outside = Counter({part: n for part, n in outside.items() if not element.contains(part)})
        is_part = element.tag in _PARTS or element.parent in prose
        if outside.total() <= allowed and not is_part:
            break
        element = element.parent
    return element


def _read(source: Input) -> Rows:
    data, options = source.file.read(MAX_DOCUMENT_BYTES + 1), source.options
    if len(data) > MAX_DOCUMENT_BYTES:
        yield 1, PAGE_TOO_LARGE
    else:
        yield 1, read_page(data, options.keep_fields, {}, default=options.encoding)


READER = Reader(
    (".html", ".htm", ".xhtml"), _read, ("encoding", "keep_fields"), "page", package="resiliparse"
)
