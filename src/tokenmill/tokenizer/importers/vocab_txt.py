"""A tokenizer from a bare vocab.txt, which records neither its kind nor its casing."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.recipe.kinds import get_kind
from tokenmill.recipe.special_tokens import stated_roles, usual_roles
from tokenmill.tokenizer.importers import ImportedTokenizer
from tokenmill.tokenizer.origin import Hints
from tokenmill.tokenizer.pipeline import Json, assemble, spec_of, special
from tokenmill.tokenizer.pretrained import kind_config
from tokenmill.tokenizer.stored import VOCAB_TXT
from tokenmill.tokenizer.token_files import check_tokens, read_tokens

_MIN_EVIDENCE = 10
"""The number of entries that must show a property before it is inferred."""


def read_vocab_txt(folder: Path, label: str, hints: Hints, config: Json) -> ImportedTokenizer:
    """Return a WordPiece or word tokenizer, inferring what the hints and the config omit."""
    tokens = read_tokens(folder / VOCAB_TXT, label)
    check_tokens(tokens, label)
    if sum(len(token.split()) > 1 for token in tokens) > len(tokens) / 2:
        raise InputError(
            f"tokenizer {label}: most lines hold more than one word, such as a token and its "
            "count. Give a file with one token a line."
        )
    vocab = {token: number for number, token in enumerate(tokens)}
    roles = usual_roles(vocab) | stated_roles(config, vocab)
    if "unk_token" not in roles:
        raise InputError(
            f"tokenizer {label}: has no single unknown token, which text outside the vocabulary "
            "needs. Add one line, [UNK] or <unk>, at the end."
        )
    entries = [t for t in tokens if not (len(t) > 2 and t[0] + t[-1] in ("[]", "<>"))]
    inferred: list[str] = []
    name = hints.kind or _kind(entries, roles["unk_token"], label, inferred)
    kind = get_kind(name)
    if kind.build_for_vocab_txt is None:
        raise InputError(
            f"tokenizer {label}: a vocab.txt cannot be {name}. Set kind to wordpiece or word."
        )
    lowercase = config.get("do_lower_case") if hints.lowercase is None else hints.lowercase
    if lowercase is None:
        lowercase = _is_lowercase(entries, label, inferred)
    options = {**kind.options, "lowercase": lowercase}
    if "strip_accents" in options:
        options["strip_accents"] = _strips_accents(entries, lowercase, config, inferred)
    template = kind.build_for_vocab_txt(options, roles)
    tokenizer = assemble(spec_of(template), {"vocab": vocab}, [special(t) for t in roles.values()])
    warning = f"taken as {'; '.join(inferred)}. If that is wrong, set kind or lowercase."
    return ImportedTokenizer(
        tokenizer, roles, kind_config(name, tokenizer), [warning] if inferred else []
    )


def _kind(entries: Sequence[str], unknown: str, label: str, inferred: list[str]) -> str:
    # A few hashtags and headings start with ## among words too.
    continuing = sum(entry.startswith("##") and entry.strip("#") != "" for entry in entries)
    if continuing >= max(len(entries) / 50, 1 if unknown == "[UNK]" else _MIN_EVIDENCE):
        inferred.append(f"WordPiece, since {continuing:,} entries start with ##")
        return "wordpiece"
    if continuing <= len(entries) / 1000 and unknown != "[UNK]":
        inferred.append("words split by basic_english, since it has almost no ## pieces")
        return "word"
    raise InputError(
        f"tokenizer {label}: its entries do not show whether it is WordPiece or words "
        f"({continuing:,} of {len(entries):,} start with ##, and its unknown token is {unknown}). "
        "Set tokenizer.kind (--kind) to wordpiece or word."
    )


def _is_lowercase(entries: Sequence[str], label: str, inferred: list[str]) -> bool:
    upper = sum(entry != entry.lower() for entry in entries)
    cased = sum(entry.upper() != entry.lower() for entry in entries)
    if upper and upper >= cased / 50:
        inferred.append(f"cased, since {upper:,} entries have capitals")
        return False
    if not upper and cased >= _MIN_EVIDENCE:
        inferred.append("lower-case, since no entry has a capital")
        return True
    raise InputError(
        f"tokenizer {label}: its entries do not show whether text is lower-cased for it "
        f"({upper:,} of the {cased:,} with cased letters have capitals). "
        "Set tokenizer.lowercase to true or false (--lowercase or --no-lowercase)."
    )


def _strips_accents(
    entries: Sequence[str], lowercase: bool, config: Json, inferred: list[str]
) -> bool:
    """Return whether to strip accents: uncased BERT does, unless its vocabulary has some."""
    if config.get("strip_accents") is not None:
        return bool(config["strip_accents"])
    if not lowercase:
        return False
    characters = set(unicodedata.normalize("NFD", "".join(entries)))
    accented = any(unicodedata.category(character) == "Mn" for character in characters)
    inferred.append(
        "keeping accents and vowel signs, since it has some"
        if accented
        else "stripping accents as uncased BERT does, since it has none"
    )
    return not accented
