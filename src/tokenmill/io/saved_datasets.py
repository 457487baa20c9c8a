"""Folders that `datasets` wrote with save_to_disk."""

import json
from collections.abc import Collection
from pathlib import Path

from tokenmill.core.errors import InputError


def saved_files(folder: str, entries: Collection[str], split: str | None) -> list[str] | None:
    """The Arrow files of the dataset in the folder, relative to it. None if it is not one."""
    try:
        if "dataset_dict.json" in entries:
            splits = json.loads(Path(folder, "dataset_dict.json").read_bytes())["splits"]
            chosen = chosen_splits(split, splits, folder)
            return [f"{name}/{file}" for name in chosen for file in _listed(Path(folder, name))]
        if "state.json" in entries and "dataset_info.json" in entries:
            return _listed(Path(folder))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{folder}: not a whole save_to_disk folder ({error}). Save or copy it again."
        ) from None
    return None


def chosen_splits(split: str | None, splits: Collection[str], place: str) -> list[str]:
    """With no split named, a dataset's only one. Several are joined with +, as in datasets."""
    has = ", ".join(splits)
    if split is None and len(splits) != 1:
        raise InputError(f"{place}: has several splits ({has}). Choose one, as in split: train.")
    if split and "[" in split:
        raise InputError(
            f"{place}: the split {split} is a slice. Name the split alone, and take its head "
            "with max_documents or max_mb."
        )
    names = list(splits) if split in (None, "all") else [s.strip() for s in str(split).split("+")]
    for name in names:
        if name not in splits:
            raise InputError(
                f'{place}: no split "{name}" (it has {has}). Set split to one of those.'
            )
    return names


def _listed(folder: Path) -> list[str]:
    state = json.loads((folder / "state.json").read_bytes())
    return [entry["filename"] for entry in state["_data_files"]]
