"""Lists the files of a `dataset:` source. They are those that load_dataset would read."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.core.urls import is_url, user_path, without_secrets
from tokenmill.io.files import chosen_splits
from tokenmill.io.remote.files import UnreachableError
from tokenmill.recipe import Source, Unit

BUILDERS = ("text", "json", "csv", "parquet", "arrow", "conll")
_UNITS: dict[str, Unit] = {"line": "line", "paragraph": "paragraph", "document": "file"}


@dataclass(frozen=True)
class DataFiles:
    paths: list[str]
    format: str
    unit: Unit | None
    """How load_dataset would split plain text."""
    field: str | None = None
    """The key that holds the records of its JSON files."""


def data_files(source: Source, dataset: str, folder: Path, commit: str | None) -> DataFiles:
    """Returns the files of the source's subset and split, with their format."""
    builder = _builder(source, dataset, folder, commit)
    kind = type(builder).__module__.rpartition(".")[2]
    if kind not in BUILDERS:
        raise InputError(
            f"{source.place}: its files are in the {kind} format, which is not read. "
            "Choose its text, JSON, CSV, Parquet, Arrow or CoNLL-U files with data_files."
        )
    splits = {str(name): files for name, files in builder.config.data_files.items()}
    chosen = chosen_splits(source.split, splits, source.place)
    paths = [path for split in chosen for path in sorted(map(str, splits[split]))]
    unit = _UNITS.get(getattr(builder.config, "sample_by", ""))
    format = "conllu" if kind == "conll" else kind
    return DataFiles(paths, format, unit, getattr(builder.config, "field", None))


def _builder(source: Source, dataset: str, folder: Path, commit: str | None) -> Any:
    # datasets would report each load to a counter.
    # Given a commit, it skips the dataset viewer too.
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    import datasets

    local, data_dir = dataset in BUILDERS, source.data_dir
    if local and data_dir:  # datasets would start a relative path at the working folder.
        folder = folder / user_path(data_dir)
        data_dir = str(folder)

    def resolved(patterns: tuple[str, ...]) -> list[str]:
        return [str(folder / path) if local and not is_url(path) else path for path in patterns]

    files = source.data_files
    chosen = (
        {k: resolved(v) for k, v in files.items()} if isinstance(files, dict) else resolved(files)
    )
    try:
        with tempfile.TemporaryDirectory() as unused:
            return datasets.load_dataset_builder(
                dataset,
                source.subset,
                data_dir=data_dir,
                data_files=chosen or None,
                revision=commit,
                cache_dir=unused,
            )
    except Exception as error:  # datasets raises built-in types, its own, and those of its client.
        cause = " ".join(without_secrets(word) for word in str(error).split())[:400]
        if "scripts are no longer supported" in cause:
            raise InputError(
                f"{source.place}: needs a loading script, and tokenmill runs no remote code. Use "
                "the Hub's Parquet copy (revision: refs/convert/parquet, with data_files: "
                "'SUBSET/SPLIT/*.parquet'), or give the URLs of its files as path."
            ) from None
        if isinstance(error, ValueError | FileNotFoundError) or commit is None:
            cause = cause.partition(" Example of usage")[0].rstrip(".")
            raise InputError(
                f"{source.place}: {cause}. Check subset, data_dir and data_files."
            ) from None
        raise UnreachableError(
            f"{source.place}: the Hub failed ({type(error).__name__})."
        ) from None
