"""The recipe's `sources` and `corpus`."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import Field, model_validator

from tokenmill.recipe.section import Section, Text, Texts

Unit = Literal["file", "line", "paragraph"]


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


class SampleSettings(Section):
    """The keys of `tokenizer` that choose its training text."""

    sample_mb: float = Field(default=1000, gt=0)
    """The most text to train on, in millions of bytes."""
    temperature: float = Field(default=1, ge=0.01)
    """Above 1, small languages get more than their share of the sample."""


def labels_of(sources: Sequence[Source]) -> list[str]:
    """A label for each source. Where two unnamed ones would share one, they go by their paths."""
    labels = [source.label for source in sources]
    return [
        label if source.name or labels.count(label) == 1 else source.path[0]
        for source, label in zip(sources, labels, strict=True)
    ]
