"""Describes a tokenizer in the fields of a GGUF, in each way that llama.cpp might run it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gguf import GGUFWriter, TokenType
from tokenizers import Tokenizer

from tokenmill.checks.traits import llama_cpp_name
from tokenmill.core.errors import InputError
from tokenmill.engines.definition import Json, parts
from tokenmill.models.gguf_converter import Fields, add_fields
from tokenmill.tokenizer.kinds.components import BYTE_PIECES

# One name for each of llama.cpp's ways to split text. Of two that do equally well, the first wins.
# fmt: off
_JOINING_LINE_BREAKS = (
    "qwen35", "k2-horizon", "gpt-4o", "qwen2", "llama-bpe", "dbrx", "tekken", "tekken-num3",
    "deepseek-v3", "tiny_aya", "youtu", "granite-embed-multi-97m", "afmoe", "flint", "spark2_5",
    "kimi-k2", "exaone-moe", "seed-coder", "jais-2", "minicpm5", "laguna", "ufakzeka", "viking",
    "poro-chat", "superbpe",
)
# fmt: on
_SPLITTING_LINE_BREAKS = ("gpt-2", "smollm", "falcon", "deepseek-llm", "deepseek-coder")
_ENDS_LINE = re.compile("[ĠĉčĊ ]*Ċ")
"""A byte-level merge that gives white space with a line feed at its end."""

_CHARSMAP = "precompiled_charsmap"
_ROLES = {
    "bos_token": "bos",
    "eos_token": "eos",
    "unk_token": "unknown",
    "sep_token": "seperator",  # It is spelled so in the format.
    "pad_token": "padding",
    "mask_token": "mask",
}


@dataclass
class GgufVocabulary:
    """A tokenizer that is to be written, with what its model says about it."""

    label: str
    spec: Json
    tokenizer: Tokenizer
    roles: Mapping[str, str]
    chat_template: Any
    rows: int | None = None
    """The number of the model's embeddings, if there is a model."""
    stop_ids: list[int] = field(default_factory=list)
    """The ids that end the model's generation."""
    is_decoder: bool = False
    """Whether the model continues its prompt, which must then not end in an EOS."""
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.added = {token["id"]: token for token in self.spec["added_tokens"]}
        self.pieces = {id_: piece for piece, id_ in self.tokenizer.get_vocab().items()}
        for id_ in [id_ for id_ in self.pieces if self.rows and id_ >= self.rows]:
            # Gemma 3's text models have no row for the tokenizer's image token.
            if not self.added.pop(id_, {}).get("special") or self.pieces[id_] in self._used():
                raise InputError(
                    f"model {self.label}: has {self.rows:,} embeddings, and none for the token "
                    f"{self.pieces[id_]!r} with id {id_}. Fit the model to its tokenizer with "
                    "`tokenmill adapt`."
                )
            del self.pieces[id_]
        self.exact_name = llama_cpp_name(self.spec)

    def _used(self) -> str:
        return f"{self.chat_template} {' '.join(self.roles.values())}"

    def candidates(self) -> list[Fields]:
        """Return the fields for each of llama.cpp's tokenizers that may give the same ids."""
        model = self.spec["model"]
        if model["type"] not in ("BPE", "Unigram", "WordPiece"):
            raise InputError(
                f"tokenizer {self.label}: llama.cpp has no tokenizer of whole words. Train one "
                "with kind: bpe and pattern: qwen35."
            )
        if model["type"] == "BPE" and (
            model["continuing_subword_prefix"] or model["end_of_word_suffix"]
        ):
            raise InputError(
                f"tokenizer {self.label}: llama.cpp has no BPE whose tokens carry a prefix or a "
                "suffix. Train one with kind: bpe and pattern: qwen35."
            )
        shared = self._tokens() | self._special_ids()
        if self.chat_template:
            shared["chat_template"] = self.chat_template
        if any(step["type"] == "NFC" for step in parts(self.spec["normalizer"])):
            shared["normalizer.nfc"] = True  # llama.cpp heeds it only for a Unigram.
        if model["type"] == "WordPiece":
            return [self._wordpiece(shared)]
        if self.exact_name is not None:
            return [own | shared for own in self._byte_level()]
        shared["add_space_prefix"] = "".join(self._encoded("a")).startswith("▁")
        return [own | shared for own in self._sentencepiece(len(shared["tokens"]))]

    def _encoded(self, text: str) -> list[str]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).tokens)

    def _tokens(self) -> dict[str, Any]:
        model = self.spec["model"]
        unknown = model.get("unk_id", self.tokenizer.token_to_id(model.get("unk_token") or ""))
        byte_pieces = set(BYTE_PIECES if model.get("byte_fallback") else ())

        def type_of(id_: int) -> TokenType:
            if id_ not in self.pieces:
                return TokenType.UNUSED
            if id_ == unknown and self.exact_name is None:
                return TokenType.UNKNOWN
            if self.pieces[id_] in byte_pieces:
                return TokenType.BYTE
            if id_ in self.added:
                return TokenType.CONTROL if self.added[id_]["special"] else TokenType.USER_DEFINED
            return TokenType.NORMAL

        ids = range(max(self.pieces) + 1)
        return {
            "tokens": [self.pieces.get(id_, f"[PAD{id_}]") for id_ in ids],
            "token_type": [int(type_of(id_)) for id_ in ids],
        } | ({} if unknown is None else {"unknown_token_id": unknown})

    def _special_ids(self) -> dict[str, Any]:
        """Return the ids of the roles, and which of them llama.cpp puts around a prompt."""
        roles = self.roles.items()
        ids = {_ROLES[r]: self.tokenizer.token_to_id(token) for r, token in roles if r in _ROLES}
        framed = self.tokenizer.encode("a b")
        is_text = [number is not None for number in framed.sequence_ids]
        before = framed.ids[: is_text.index(True)] if any(is_text) else []
        after = framed.ids[len(before) + sum(is_text) :]
        after = [] if self.is_decoder else after
        if len(before) > 1 or len(after) > 1:
            tokens = " ".join(self.pieces[id_] for id_ in (*before, *after))
            self.warnings.append(
                f"llama.cpp puts at most one token at each end of a prompt, so add {tokens} to "
                "each prompt yourself, or use a chat template."
            )
            before, after = [], []
        last = "seperator" if self.spec["model"]["type"] == "WordPiece" else "eos"
        ids |= dict(zip(["bos"], before, strict=False)) | dict(zip([last], after, strict=False))
        stops = [
            id_
            for id_ in dict.fromkeys(self.stop_ids)
            if id_ in self.pieces and id_ != ids.get("eos")
        ]
        for name in ("eos", "eot", "eom"):
            if stops and name not in ids:
                ids[name] = stops.pop(0)
        if stops:
            tokens = ", ".join(self.pieces[id_] for id_ in stops)
            self.warnings.append(
                f"a GGUF has room for three stop tokens, so give llama.cpp {tokens} as stop text."
            )
        if "eos" in ids:
            ids.setdefault("bos", ids["eos"])  # llama.cpp would take an ordinary token for it.
        elif last == "eos":
            problem = (
                "it has no EOS token, so llama.cpp takes an ordinary token for that, and stops "
                "there. Name one as eos_token in its tokenizer_config.json."
            )
            if self.is_decoder:  # A file with no weights generates nothing.
                raise InputError(f"model {self.label}: {problem}")
            self.warnings.append(problem)
        adds = {"add_bos_token": bool(before), "add_eos_token": bool(after) and last == "eos"}
        return {f"{name}_token_id": id_ for name, id_ in ids.items()} | adds

    def _byte_level(self) -> Iterator[dict[str, Any]]:
        merges = [" ".join(pair) for pair in self.spec["model"]["merges"]]
        # GPT-2's pattern cuts a line break off the white space before it if text follows, and most
        # others do not. Without those merges, they too give its ids between paragraphs.
        splits = len(self.tokenizer.pre_tokenizer.pre_tokenize_str("a\n\nb")) == 4
        fewer = [m for m in merges if not _ENDS_LINE.fullmatch(m)] if splits else merges
        for name in (*_JOINING_LINE_BREAKS, *_SPLITTING_LINE_BREAKS):
            own = merges if name in _SPLITTING_LINE_BREAKS else fewer
            yield {"model": "gpt2", "pre": name, "merges": own, "clean_spaces": False}

    def _sentencepiece(self, size: int) -> Iterator[dict[str, Any]]:
        model = self.spec["model"]
        if model["type"] == "Unigram":
            scores = [float(score) for _, score in model["vocab"][:size]]
            steps = parts(self.spec["normalizer"])
            charsmap = next((s[_CHARSMAP] for s in steps if s["type"] == "Precompiled"), None)
            yield {
                "model": "t5",
                "scores": scores + [0.0] * (size - len(scores)),
                "remove_extra_whitespaces": self._encoded("a  b") == self._encoded("a b"),
                **({_CHARSMAP: charsmap} if charsmap else {}),
            }
            return
        # "llama" has no merges: it joins the two neighbours that give the best score.
        merges = model["merges"]
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        scores = [-float(ranks.get(self.pieces.get(id_, ""), len(merges))) for id_ in range(size)]
        yield {"model": "llama", "scores": scores}
        yield {"model": "gpt2", "pre": "sarvam-moe", "merges": [" ".join(m) for m in merges]}

    def _wordpiece(self, shared: dict[str, Any]) -> Fields:
        """llama.cpp marks the pieces that start a word, where WordPiece marks the others."""
        prefix = self.spec["model"]["continuing_subword_prefix"]
        tokens, types, seen = shared["tokens"], shared["token_type"], set()
        for id_, token in enumerate(tokens):
            if types[id_] == TokenType.NORMAL:
                goes_on = token.startswith(prefix) and token != prefix
                tokens[id_] = token.removeprefix(prefix) if goes_on else f"▁{token}"
            if tokens[id_] in seen:  # ##▁a and a are now the same, which llama.cpp does not allow.
                tokens[id_], types[id_] = f"[PAD{id_}]", int(TokenType.UNUSED)
            seen.add(tokens[id_])
        normalizer = self.tokenizer.normalizer
        text = normalizer.normalize_str("É") if normalizer else "É"
        options = {"lowercase": text.islower(), "strip_accents": text.isascii()}
        return {"model": "bert", **shared, **{f"normalizer.{k}": v for k, v in options.items()}}


def write_vocabulary(path: Path, fields: Fields) -> None:
    """Write a GGUF with no tensors. llama.cpp needs the name of an architecture even so."""
    writer = GGUFWriter(path, "llama")
    add_fields(writer, fields)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
