"""A tokenizer in the formats of other libraries."""

import json
from binascii import b2a_base64
from collections.abc import Iterable
from operator import itemgetter

from tokenmill.engines.definition import byte_alphabet, parts, splits_into_phrases
from tokenmill.engines.patterns import GPT2, GPT2_MARKS, KNOWN, SUPERWORDS, with_marks
from tokenmill.tokenizer.pipeline import Json, is_byte_level
from tokenmill.tokenizer.stored import MERGES, RANK_SETTINGS, RANKS, VOCAB_JSON, VOCAB_TXT
from tokenmill.tokenizer.token_files import as_lines

_GPT2_DIGITS = GPT2.replace(r" ?\p{N}+", r"\p{N}").replace(r"(?!\S)", r"(?![^\s\p{N}])")
_BYTES = {ord(character): byte for byte, character in byte_alphabet().items()}


def piece_bytes(piece: str) -> bytes:
    """Return the bytes of a byte-level piece. Raises UnicodeError if it is not one."""
    return piece.translate(_BYTES).encode("latin-1")


def exported(spec: Json) -> dict[str, bytes]:
    """Return the files by name. A format that cannot hold this tokenizer is left out."""
    model = spec["model"]
    if model["type"] == "Unigram":
        return {}
    added = {token["content"]: token["id"] for token in spec["added_tokens"]}
    vocab = dict(sorted((model["vocab"] | added).items(), key=itemgetter(1)))
    if model["type"] != "BPE":
        try:
            dense = list(vocab.values()) == list(range(len(vocab)))
            return {VOCAB_TXT: as_lines(vocab)} if dense else {}
        except ValueError:
            return {}
    files = {}
    merges = "".join([f"{first} {second}\n" for first, second in model["merges"]])
    has_plain_pieces = merges.count(" ") == merges.count("\n") == len(model["merges"])
    # Their readers split text at every space, and so would never give a superword.
    if has_plain_pieces and not splits_into_phrases(spec["pre_tokenizer"]):
        files[VOCAB_JSON] = json.dumps(vocab, ensure_ascii=False).encode()
        files[MERGES] = f"#version: 0.2\n{merges}".encode()
    return files | _for_tiktoken(spec, vocab, added)


def _for_tiktoken(spec: Json, vocab: dict[str, int], added: dict[str, int]) -> dict[str, bytes]:
    model = spec["model"]
    if model["continuing_subword_prefix"] or model["end_of_word_suffix"] or not is_byte_level(spec):
        return {}
    merged_pieces = [first + second for first, second in model["merges"]]
    order = [vocab[piece] for piece in dict.fromkeys(merged_pieces)]
    pattern = _single_pattern(parts(spec["pre_tokenizer"]))
    # tiktoken has no merges: it joins whichever pair gives the lowest id. RoBERTa's ids differ.
    if pattern is None or order != sorted(order):
        return {}
    merged = set(merged_pieces)
    ranks = [
        b"%s %d\n" % (b2a_base64(piece_bytes(piece), newline=False), number)
        for piece, number in vocab.items()
        if piece in merged or (len(piece) == 1 and (piece not in added or ord(piece) < 324))
    ]
    settings = {
        "format": 1,
        "pat_str": pattern,
        "special_tokens": added,
        "normalizer": spec["normalizer"],
    }
    return {RANKS: b"".join(ranks), RANK_SETTINGS: json.dumps(settings, indent=2).encode() + b"\n"}


def _single_pattern(splits: Iterable[Json]) -> str | None:
    match list(splits):
        case [{"type": "ByteLevel", "use_regex": True, "add_prefix_space": False}]:
            return GPT2
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "use_regex": True, "add_prefix_space": False},
        ]:
            return _GPT2_DIGITS
        case [{"type": "Digits", "individual_digits": True}, *rest]:
            return with_marks(_GPT2_DIGITS) if _single_pattern(rest) == GPT2_MARKS else None
        case [
            {"pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False},
        ]:
            matches_all = pattern in (*KNOWN, *SUPERWORDS)
            # tiktoken drops the text between matches, so the second branch takes that.
            return pattern if matches_all else rf"(?:{pattern})|(?:(?!{pattern})[\s\S])+"
    return None
