"""Keeps a release in a folder under plain names: a recipe's `out`, and `tokenmill get`."""

from collections.abc import Iterable
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.outputs import OUT_RECORD, check_writable, flush_to_disk, out_folder
from tokenmill.pipeline.outputs.contents import Contents
from tokenmill.pipeline.outputs.record import NAMES, Outputs, Written, names_of, remember_folder
from tokenmill.pipeline.outputs.swap import draft_of, swap
from tokenmill.recipe import Recipe
from tokenmill.store import Store
from tokenmill.store.links import relinking
from tokenmill.store.location import Location, existing_store
from tokenmill.store.releases import Release, check_parts, find_release, latest_release


def get_release(release: object, out: Location, *, store: Location | None = None) -> Outputs:
    """Write a release into a folder: `tokenizer/`, `report.html`, `shards/` and a README.

    Args:
        release: NAME@N, NAME@latest, or the result of a run.
        out: The folder. A release that tokenmill wrote there is replaced, and nothing else.
        store: Unset: that of the result, else TOKENMILL_STORE, else the nearest .tokenmill.
    """
    found = existing_store(store or getattr(release, "store", None))
    try:
        outputs = write_release(found, find_release(found, str(release)), out_folder(out))
        assert outputs
        return outputs
    finally:
        found.backend.release()


def check_out(store: Store, recipe: Recipe, folder: Path, exports: Iterable[Path]) -> None:
    """Raise InputError if a run could not write `out`. `exports` are those with their own."""
    real = folder.resolve()
    for export in exports:
        if real.is_relative_to(export) or any(export.is_relative_to(real / n) for n in NAMES):
            raise InputError(
                f"{export}: an export would be written there, and out ({folder}) would replace "
                f"it. Remove the export's own out to find it in {folder / 'exports'}, or choose "
                "another path."
            )
    tokens = recipe.encode and recipe.sources
    check_folder(store, folder, names_of(recipe.evaluate, tokens, recipe.features, recipe.exports))


def check_folder(store: Store, folder: Path, names: list[str]) -> Written:
    """Raise InputError unless these entries can be written. Return what the folder holds now."""
    if not store.is_remote and folder.resolve().is_relative_to(str(store)):
        raise InputError(f"{folder}: is inside the store. Choose a folder outside {store}.")
    check_writable(folder, folder=True, flag='"out"')
    written = Written.read(folder)
    written.check_replaceable(folder, names)
    return written


def write_release(
    store: Store, release: Release, folder: Path, *, keep_newer: bool = False
) -> Outputs | None:
    """Make the folder hold the release. If it does already, no file is touched.

    With `keep_newer`, return None if a run that ended sooner has put a later release there.
    """
    names = names_of(*map(release.parts.get, ("evaluation", "tokens", "features", "export 0")))
    written, real = check_folder(store, folder, names), folder.resolve()
    if not (written.holds(release) and all((real / name).exists() for name in written.files)):
        check_parts(store, release)
        linked = [file.version for file in written.files.values() if file.version]
        with relinking(store, [*release.artifacts, *linked]), draft_of(real) as draft:
            old = check_folder(store, folder, names)  # Another run may have had the lock.
            latest = latest_release(store, release.name) if keep_newer else None
            if latest and latest.number > release.number and old.holds(latest):
                return None
            at_hand = {file.sha256: real / name for name, file in old.files.items()}
            written = Contents(store, release, draft, at_hand).write_all()
            (draft / OUT_RECORD).write_text(written.model_dump_json())
            flush_to_disk(draft / OUT_RECORD)
            old.check_replaceable(folder, names)  # Copying may have taken a long time.
            swap(real, draft, list(dict.fromkeys([*old.names, *names])), OUT_RECORD)
    remember_folder(store, release, folder)
    return written.outputs(folder)
