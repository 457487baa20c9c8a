"""What a user may ask for."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

Unit = Literal["file", "line", "paragraph"]
TokenizerKind = Literal["bpe"]
EngineChoice = Literal["auto", "fastokens", "reference"]
Stage = Literal["ingest", "concat", "tokenizer", "evaluate", "encode"]

MAX_VOCAB_SIZE = 2_000_000
_SMALLEST_BPE = 257


def _spelt_out(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_spelt_out(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | Mapping | os.PathLike) else value


Text = Annotated[str, BeforeValidator(_spelt_out), Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )


class Source(Section):
    """Text to read: a part of the corpus, or an evaluation set."""

    name: Text | None = None
    """A label. Unset: taken from the path."""
    path: Annotated[Texts, Field(min_length=1)]
    """A file, a folder or a glob, or a list of them."""
    language: Text | None = None
    """A label that groups sources in the scores."""
    text_field: Text = "text"
    """The field of a record that holds the text."""
    unit: Unit | None = None
    """What one document of plain text is. Unset: the file, with a warning past 1 MB."""

    @model_validator(mode="before")
    @classmethod
    def _a_path_alone(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str | os.PathLike) else value

    @property
    def label(self) -> str:
        names = [part for part in PurePath(self.path[0]).parts if not re.search(r"[*?]", part)]
        return self.name or (names[-1].partition(".")[0] if names else "") or self.path[0]


class CorpusSettings(Section):
    holdout: float = Field(default=0.01, ge=0, lt=1)
    """The share of documents in the validation split."""
    shard_mb: float = Field(default=32, ge=0.001, le=1000)
    """About how much text a shard holds, in millions of bytes."""
    collapse_whitespace: bool = False
    """Turn a run of newlines into one newline, and a run of spaces into one space."""


class TokenizerSettings(Section):
    load: Text | None = None
    """A Hub id, a folder, a tokenizer.json or a release, to use instead of training."""
    kind: TokenizerKind = "bpe"
    vocab_size: int = 32_000
    """Pieces in all, special tokens included."""
    pattern: Literal["o200k", "gpt2"] = "o200k"
    """How text is split before merging. gpt2 breaks Indic words at every vowel sign."""

    @field_validator("vocab_size")
    @classmethod
    def _possible_size(cls, size: int) -> int:
        if not _SMALLEST_BPE <= size <= MAX_VOCAB_SIZE:
            raise ValueError(
                f"{size} is impossible: byte-level BPE needs 256 bytes and <|endoftext|>, and the "
                f"limit is {MAX_VOCAB_SIZE:,}. Choose a size from {_SMALLEST_BPE} up, such as 32000"
            )
        return size

    @model_validator(mode="after")
    def _load_or_train(self) -> Self:
        fields = type(self).model_fields
        # Values are compared, not keys, so that a dumped recipe reads back.
        training = [k for k, v in self if k != "load" and v != fields[k].default]
        if self.load and training:
            raise ValueError(
                f"{training[0]} is for training, and a tokenizer that is loaded is not trained. "
                f"Remove either load or {training[0]}"
            )
        return self


class EvaluateSettings(Section):
    sets: Annotated[tuple[Source, ...], BeforeValidator(_listed)] = ()
    """Text to score on, beside the validation split."""
    compare: Texts = ()
    """Other tokenizers to score on the same text."""


class EncodeSettings(Section):
    append_eod: bool = True
    """End each document with the end-of-document token."""
    prepend_bos: bool = False
    eod_token: Text | None = None
    """Unset: the tokenizer's EOS, else its SEP."""
    allowed_special: Texts = ()
    """Special tokens that become their id where the text spells them."""
    max_unknown: float | None = Field(default=None, ge=0, le=1)
    """Fail if more than this share of a source's tokens is the unknown token."""


class Recipe(Section):
    """One corpus, one tokenizer, and what to do with them."""

    name: str
    """Releases are called NAME@1, NAME@2 and so on."""
    sources: Annotated[tuple[Source, ...], BeforeValidator(_listed), Field(min_length=1)]
    corpus: CorpusSettings = CorpusSettings()
    tokenizer: TokenizerSettings
    evaluate: EvaluateSettings | Literal[False] = EvaluateSettings()
    encode: EncodeSettings | Literal[False] = EncodeSettings()
    folder: Path = Field(default_factory=Path.cwd)
    """Where relative paths start. Unset: the recipe file's folder, else the working folder."""

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Recipe":
        """Read a YAML recipe. Raises InputError, with the line, for anything wrong in it."""
        from tokenmill.recipe_file import read_recipe

        return read_recipe(Path(path))

    def with_overrides(self, overrides: Mapping[str, object]) -> "Recipe":
        """A copy with dotted keys changed. Unless they set `name`, it is called NAME-trial."""
        from tokenmill.recipe_file import override

        return override(self, overrides)

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if not re.fullmatch(r"[^.\-\s/\\@:][^\s/\\@:]*", name) or not name.isprintable():
            raise ValueError(
                f'"{name}" cannot name a release. Leave out spaces, slashes, "@" and ":", '
                "and start with a letter or a digit, as in hi-en"
            )
        if len(name.encode()) > 150:
            raise ValueError("longer than 150 bytes. Choose a shorter one")
        return name

    @field_validator("folder")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("evaluate", "encode", mode="before")
    @classmethod
    def _settings_or_switch(cls, value: object, info: ValidationInfo) -> object:
        """Picks the side of the union here, so that an error speaks of one side only."""
        section = EvaluateSettings if info.field_name == "evaluate" else EncodeSettings
        try:
            return TypeAdapter(bool).validate_python(value) and section()
        except ValidationError:
            return section.model_validate(value)

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        groups = {"sources": self.sources, "sets": self.evaluate.sets if self.evaluate else ()}
        for where, sources in groups.items():
            names = [source.name for source in sources if source.name]
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise ValueError(f'two {where} are called "{twice}". Give each its own name')
        return self


def labels_of(sources: tuple[Source, ...]) -> list[str]:
    """A label for each source. Where two unnamed ones would share one, they go by their paths."""
    labels = [source.label for source in sources]
    return [
        label if source.name or labels.count(label) == 1 else source.path[0]
        for source, label in zip(sources, labels, strict=True)
    ]
