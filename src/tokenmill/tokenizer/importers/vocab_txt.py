"""A tokenizer from a bare vocab.txt, which records neither its kind nor its casing."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from tokenizers import models, normalizers

from tokenmill.core.errors import InputError
from tokenmill.core.text import counted, some
from tokenmill.recipe.kinds import get_kind
from tokenmill.recipe.special_tokens import stated_roles, usual_roles
from tokenmill.tokenizer.importers import ImportedTokenizer, unused_token
from tokenmill.tokenizer.libraries import BERT
from tokenmill.tokenizer.origin import Hints, SourceFormat
from tokenmill.tokenizer.pipeline import Json, assemble, spec_of, special
from tokenmill.tokenizer.pretrained import kind_config
from tokenmill.tokenizer.stored import CONFIG, VOCAB_TXT
from tokenmill.tokenizer.token_files import read_tokens

_MIN_EVIDENCE = 10
"""The number of entries that must show a property before it is inferred."""


def read_vocab_txt(folder: Path, label: str, hints: Hints, config: Json) -> ImportedTokenizer:
    """Return a WordPiece or word tokenizer, inferring what the hints and the config omit."""
    tokens = read_tokens(folder / VOCAB_TXT, label)
    if sum(len(token.split()) > 1 for token in tokens) > len(tokens) / 2:
        raise InputError(
            f"tokenizer {label}: most lines hold more than one word, such as a token and its "
            "count. Give a file with one token a line."
        )
    unique, warnings = _with_unique_lines(tokens)
    vocab = {token: number for number, token in enumerate(unique)}
    roles = usual_roles(vocab) | stated_roles(config, vocab)
    if "unk_token" not in roles:
        raise InputError(
            f"tokenizer {label}: has no single unknown token, which text outside the vocabulary "
            f"needs. Name the file {VOCAB_TXT}, and put a {CONFIG} beside it that says which line "
            'that is, as in {"unk_token": "[UNK]"}.'
        )
    entries = [t for t in unique if not (len(t) > 2 and t[0] + t[-1] in ("[]", "<>"))]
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
    if config.get("tokenize_chinese_chars") is False and isinstance(
        template.normalizer, normalizers.BertNormalizer
    ):
        template.normalizer.handle_chinese_chars = False
    tokenizer = assemble(spec_of(template), {"vocab": vocab}, [special(t) for t in roles.values()])
    if inferred:
        warnings.append(f"taken as {'; '.join(inferred)}. If that is wrong, set kind or lowercase.")
    source = SourceFormat(BERT, VOCAB_TXT) if isinstance(template.model, models.WordPiece) else None
    return ImportedTokenizer(tokenizer, roles, kind_config(name, tokenizer), warnings, source)


def prepare_for_class(path: Path, label: str) -> list[str]:
    """Rewrite a scratch vocab.txt that a class of transformers would misread. Return warnings.

    A class takes a byte-order mark as a part of the first token. After a repeated line it also
    gives an added token an id that is taken.
    """
    tokens = read_tokens(path, label)
    unique, warnings = _with_unique_lines(tokens)
    if len(set(tokens)) < len(tokens):
        tokens = unique
    elif path.read_bytes().startswith(tokens[0].encode()):
        return []
    path.write_bytes("".join(f"{token}\n" for token in tokens).encode())
    return warnings


def _with_unique_lines(tokens: list[str]) -> tuple[list[str], list[str]]:
    """Return the tokens with every id in its place, and a warning if some ids have no token.

    As in BERT, a blank line takes an id, and a repeated token has the id of its last line.
    """
    ids = {token: number for number, token in enumerate(tokens) if token}
    unused = [number for number, token in enumerate(tokens) if ids.get(token) != number]
    if not unused:
        return tokens, []
    unique = [t if ids.get(t) == n else unused_token(n) for n, t in enumerate(tokens)]
    lines = some([str(number + 1) for number in unused])
    return unique, [
        f"has {counted(len(unused), 'line')} that no text can give, being blank or repeated later "
        f"(line {lines}). Leave the file as it is: every line takes an id, as in BERT."
    ]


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
