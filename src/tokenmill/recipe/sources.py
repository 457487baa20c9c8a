"""The recipe's `sources` and `corpus`."""

import codecs
import os
import re
from collections import Counter
from collections.abc import Sequence
from operator import not_
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from tokenmill.core.labels import distinct_labels
from tokenmill.core.registry import READERS
from tokenmill.core.urls import address_of, without_secrets
from tokenmill.recipe.filters import Filters, NearDedupSettings
from tokenmill.recipe.section import Flag, Section, Text, Texts, listed, settings_or_switch

_LIST_FILE = r"[^:]*\.(txt|csv|tsv|jsonl?|ya?ml)"

Unit = Literal["file", "line", "paragraph"]
if TYPE_CHECKING:
    InputFormat = str
else:
    InputFormat = READERS.choices


class Source(Section):
    """Text to read: a part of the corpus, or an evaluation set. A path alone may stand for it."""

    name: Text | None = None
    """The label in summaries, gates and weights. Unset: taken from the path or the dataset."""
    path: Texts = ()
    """A file, folder, glob, URL or save_to_disk folder, or a list of them."""
    dataset: Text | None = None
    """What datasets.load_dataset takes: a Hub id, a local folder, or json, csv, text, parquet,
    arrow or conll with `data_files` or `data_dir`. Give this or `path`."""
    subset: Text | None = None
    """The dataset's configuration, as in load_dataset."""
    split: Text | None = None
    """The split to read, of a dataset or of files named like train, dev and test. `train+test`
    joins two, and `all` takes every split."""
    data_dir: Text | None = None
    """The folder of a dataset to take the files from."""
    data_files: Texts | dict[str, Texts] = ()
    """The files of a dataset, as in load_dataset."""
    revision: Text | None = None
    """The dataset's branch, tag or commit. Unset: main."""
    sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """The SHA-256 that the one file at `path` must have."""
    language: Text | None = None
    """A label that groups sources, in the scores and in the training sample."""
    weight: float = Field(default=1, ge=0)
    """A factor on the source's share of the tokenizer's training sample."""
    format: Annotated[InputFormat | None, Flag(name="input-format")] = None
    """The files' format. csv covers TSV. Unset: by each file's name."""
    field: Annotated[Text | None, Flag("KEY")] = None
    """The key of a JSON file that holds the records, as in load_dataset. Dots lead further in."""
    text_field: Text = "text"
    """The field of a record that holds the text. Dots lead into nested fields, as in
    translation.hi."""
    keep_fields: Texts = Field(default=(), exclude_if=not_)
    """Other fields of a record to keep, such as url, for filters, open_corpus and inspect."""
    filters: Filters | None = Field(default=None, exclude_if=lambda filters: filters is None)
    """The source's own filters, which run after `corpus.filters`. A filter that is in both lists
    runs once, with the source's settings. An empty list turns off all filters, and `line_dedup`."""
    unit: Unit | None = None
    """What one document of plain text is. Unset: the file, with a warning past 1 MB."""
    encoding: Text | None = None
    """The encoding of files with no byte-order mark, such as cp1252. Unset: UTF-8."""
    on_error: Literal["stop", "skip"] = "stop"
    """Whether a row that cannot be read stops the run, or is skipped and counted."""
    max_documents: int | None = Field(default=None, ge=1)
    """Take only this many documents from the start, counted before filters and dedup."""
    max_mb: float | None = Field(default=None, gt=0)
    """Take at most this much text from the start, in millions of bytes, counted before filters and
    dedup."""

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_path(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str | os.PathLike) else value

    @field_validator("data_files", mode="before")
    @classmethod
    def _parse_data_files(cls, value: object) -> object:
        return TypeAdapter(dict[str, Texts] if isinstance(value, dict) else Texts).validate_python(
            value
        )

    @field_validator("sha256", mode="before")
    @classmethod
    def _lower_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("keep_fields")
    @classmethod
    def _other_than_text(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if "text" in names:
            raise ValueError('"text" is the name of the document itself. Remove it')
        return tuple(dict.fromkeys(names))

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f'"{name}" is not an encoding. Name one such as cp1252') from None
        known = codecs.lookup(name or "utf-8").name
        plain = {"utf-8": None, "utf-8-sig": None, "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
        return plain.get(known, known)

    @model_validator(mode="after")
    def _path_or_dataset(self) -> Self:
        if bool(self.path) == bool(self.dataset):
            raise ValueError("a source needs either path or dataset. Give one, as in `path: data/`")
        misplaced = (
            ("sha256",) if self.dataset else ("subset", "data_dir", "data_files", "revision")
        )
        if key := next((key for key in misplaced if getattr(self, key)), None):
            raise ValueError(f"{key} goes with {'path' if self.dataset else 'dataset'}. Remove it")
        return self

    @property
    def place(self) -> str:
        """The path or the dataset, in a form that is safe to show."""
        if self.dataset:
            return f"{self.dataset} ({self.subset})" if self.subset else self.dataset
        return without_secrets(self.path[0])

    @property
    def label(self) -> str:
        """The name, or one that is made from the path or the dataset."""
        if self.name or self.dataset:
            return self.name or self.subset or PurePath(self.place).name
        names = [part for part in PurePath(self.place).parts if not re.search(r"[*?]", part)]
        return (names[-1].partition(".")[0] if names else "") or self.place


class EvaluationSets(tuple[Source, ...]):
    """The sets that `true` stands for in a whole recipe. They are written back as `true`."""


def _means_the_sets(value: object) -> bool:
    return value is True or isinstance(value, EvaluationSets)


_SOURCES: TypeAdapter[tuple[Source, ...]] = TypeAdapter(
    Annotated[tuple[Source, ...], BeforeValidator(listed)], config={"defer_build": True}
)


class ExcludeSettings(Section):
    """Sites and documents to take out, with their copies and near-copies in every source."""

    sites: Texts = ()
    """Hosts, each with its subdomains. One with a path stands for that page and those under it."""
    documents: Annotated[tuple[Source, ...], BeforeValidator(listed)] = ()
    """Sources that hold the whole text of each document, or its URL alone."""
    threshold: float = Field(default=0.7, ge=0.5, le=1)
    """The Jaccard similarity of word 5-grams from which a document is a near-copy."""

    @field_validator("sites")
    @classmethod
    def _addresses(cls, sites: tuple[str, ...]) -> tuple[str, ...]:
        addresses = {site: address_of(site.removeprefix("*").strip(".*")) or "" for site in sites}
        for site, address in addresses.items():
            if not re.match(r"[^\s,*/]+(/|$)", address) or re.fullmatch(_LIST_FILE, site):
                raise ValueError(
                    f'"{without_secrets(site)}" is not a site. List hosts, as in '
                    "`sites: [gone.example]`, and give a file of URLs under documents"
                )
        return tuple(dict.fromkeys(addresses.values()))


class CleaningSettings(Section):
    """The keys about copies, test text and lost rows, for a corpus and for examples alike."""

    dedup: bool = False
    """Keep only the first of documents or examples that are the same, across all sources."""
    near_dedup: NearDedupSettings | Literal[False] = Field(default=False, exclude_if=not_)
    """Keep only the first of documents or examples that are nearly the same, across all sources."""
    decontaminate: Annotated[bool | tuple[Source, ...], Flag("PATH")] = Field(
        default=False, exclude_if=not_
    )
    """Drop documents that have a passage of these sources. In a recipe, true stands for
    `evaluate.sets`."""
    keep_out: bool | tuple[Source, ...] = Field(default=True, exclude_if=_means_the_sets)
    """Drop documents that are in these sources. true stands for `evaluate.sets`, if there are
    any."""
    exclude: ExcludeSettings | None = Field(default=None, exclude_if=not_)
    """Sites and documents to take out, with their copies. Examples lose only the documents."""
    max_shrink: float = Field(default=0.1, ge=0, le=1)
    """Fail if a source's files have lost over this share of their rows since the last release."""

    @property
    def sets_kept_out(self) -> tuple[Source, ...]:
        """The sources of `keep_out`."""
        return self.keep_out if isinstance(self.keep_out, tuple) else ()

    @property
    def sets(self) -> tuple[Source, ...]:
        """The sources of `decontaminate`."""
        return self.decontaminate if isinstance(self.decontaminate, tuple) else ()

    def with_defaults(self, **values: object) -> Self:
        """Return a copy in which these values stand for the keys that the user did not set."""
        copy = self.model_copy()
        vars(copy).update({k: v for k, v in values.items() if k not in self.model_fields_set})
        return copy

    def against(self, sets: Sequence[Source], section: str) -> Self:
        """Return a copy in which `true`, for decontaminate and keep_out, stands for these sets."""
        if self.decontaminate is True and not sets:
            raise ValueError(
                f"{section}.decontaminate: true uses evaluate.sets, and there are none. "
                "List the sources to keep out, as in `decontaminate: [test.jsonl]`"
            )
        copy = self.model_copy()
        for key in ("decontaminate", "keep_out") if sets else ():
            if _means_the_sets(getattr(self, key)):
                vars(copy)[key] = EvaluationSets(sets)
        return copy

    @field_validator("near_dedup", mode="before")
    @classmethod
    def _near_dedup_or_switch(cls, value: object) -> object:
        return settings_or_switch(value, NearDedupSettings)

    @field_validator("decontaminate", "keep_out", mode="wrap")
    @classmethod
    def _sources_or_switch(cls, value: object, _: object) -> object:
        if isinstance(value, EvaluationSets):
            return value
        try:
            return TypeAdapter(bool).validate_python(value)
        except ValidationError:
            return _SOURCES.validate_python(value)

    @field_serializer("decontaminate", "keep_out", mode="wrap")
    def _as_it_was_given(self, value: object, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        return isinstance(value, EvaluationSets) or dump(value)


class LineDedupSettings(Section):
    """How many pages must share a line for `line_dedup` to remove it."""

    min_pages: int = Field(default=5, ge=2)
    """The least number of different pages. Copies of one page count as one."""


class CorpusSettings(CleaningSettings):
    """How the sources are cleaned, split and cut into shards."""

    holdout: float = Field(default=0.01, ge=0, lt=1)
    """The share of documents in the validation split."""
    chat_holdout: float | None = Field(default=None, ge=0, lt=1, exclude_if=lambda v: v is None)
    """The share of conversations in the validation split. Unset: `features.holdout` in a recipe
    with chats, else `holdout`."""
    shard_mb: float = Field(default=32, ge=0.001, le=1000)
    """About how much text a shard holds, in millions of bytes."""
    normalize: Literal["nfc", "nfkc"] | None = None
    """Convert the text to this Unicode form first."""
    collapse_whitespace: bool = False
    """Turn a run of newlines into one newline, and a run of spaces into one space."""
    min_chars: int = Field(default=0, ge=0)
    """Skip documents with fewer characters than this, once cleaned."""
    filters: Filters = Field(default=(), exclude_if=not_)
    """The filters that every source goes through, in order: repair, language, quality, pii,
    `{function: FILE:NAME}` or a plug-in."""
    line_dedup: LineDedupSettings | Literal[False] = Field(default=False, exclude_if=not_)
    """Remove the menus, footers and notices that many pages of a site share. Pages with no `url`
    are compared within their source."""

    @field_validator("line_dedup", mode="before")
    @classmethod
    def _line_dedup_or_switch(cls, value: object) -> object:
        return settings_or_switch(value, LineDedupSettings)


class SampleSettings(Section):
    """The keys of `tokenizer` that choose its training text."""

    sample_mb: float = Field(default=1000, gt=0)
    """The most text to train on, in millions of bytes."""
    temperature: float = Field(default=1, ge=0.01)
    """Above 1, small languages get more than their share of the sample."""


def labels_of(sources: Sequence[Source]) -> list[str]:
    """Return a different label for each source. Unnamed sources that clash use their paths."""
    uses = Counter(source.label for source in sources)
    labels = [s.label if s.name or uses[s.label] == 1 else s.place for s in sources]
    # Sets are only ever numbered, as in `dev.txt (2)`, which is how gates refer to them.
    return distinct_labels(
        labels, [dict(s) if type(s) is Source else {"name": s.name} for s in sources]
    )
