"""Warnings on the files beside a tokenizer that may bear on its ids, and that were not read."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.text import some
from tokenmill.tokenizer.stored import DEFINITION, MERGES, RANKS, VOCAB_JSON, VOCAB_TXT

_OTHER_FILE = re.compile(
    r"(tekken|chat_template|entity_vocab|tokenizer\.[\d.]+|encoder)\.json|vocab\.bpe|bpe\.codes"
    r"|dict\.txt|[^./][^/]*\.(spm|tiktoken|model(\.v\d+)?)"
)
"""Files that some other library, or some class of transformers, takes a tokenizer from."""


def other_tokenizer_files(names: Collection[str]) -> set[str]:
    """Return the names that look like a part of a tokenizer in a form that is not the usual one."""
    return set(filter(_OTHER_FILE.fullmatch, names))


def not_read(names: Collection[str], advice: str) -> tuple[str, ...]:
    """Return a warning that names these files, if there are any."""
    verb = "is" if len(names) == 1 else "are"
    return (f"{some(sorted(names), 8)} beside it {verb} not read. {advice}",) if names else ()


def disagreeing(definition: Path, copies: Mapping[str, Path]) -> list[str]:
    """Return the names of the vocabulary files that do not hold what tokenizer.json holds."""
    import orjson

    try:
        spec = orjson.loads(definition.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        listed, merges = spec["model"]["vocab"], spec["model"].get("merges", [])
        ids = listed if isinstance(listed, dict) else {e[0]: n for n, e in enumerate(listed)}
        ids |= {token["content"]: token["id"] for token in spec["added_tokens"]}
        merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
    except (AttributeError, LookupError, TypeError, ValueError):  # Loading it reports that.
        return []
    return [name for name, path in copies.items() if not _agrees(name, path, ids, merges)]


def _agrees(name: str, path: Path, ids: dict[str, int], merges: list[str]) -> bool:
    import orjson

    from tokenmill.tokenizer.token_files import read_lines, read_tokens

    try:
        if name == VOCAB_JSON:
            return bool(orjson.loads("\n".join(read_lines(path))).items() <= ids.items())
        if name == MERGES:
            lines = [line for line in read_lines(path) if line]
            return lines[lines[0].startswith("#version") :] == merges
        if name == VOCAB_TXT:
            entries = {t: n for n, t in enumerate(read_tokens(path)) if t.split() == [t]}
            return entries.items() <= ids.items()
        from tokenmill.tokenizer.importers import ranks

        if name == RANKS or ranks.is_ranks_file(path):
            tokens = ranks.parse_ranks(path, name).items()
            return all(ids.get(ranks.as_piece(token)) == rank for token, rank in tokens)
        from tokenmill.tokenizer.libraries import NO_ID, SentencePieceModel, UnavailableError

        try:
            return NO_ID not in SentencePieceModel(path.read_bytes(), ids).ids
        except UnavailableError:
            return False
    except (InputError, AttributeError, LookupError, ValueError):
        return False


def describe_disagreeing(names: Collection[str]) -> tuple[str, ...]:
    """Return the warning for the files that `disagreeing` found."""
    return not_read(
        names,
        f"{DEFINITION} decides the ids, and holds another vocabulary. "
        "Check which of them the model was trained with.",
    )
