"""Keeps a release in a folder under plain names: a recipe's `out`, and `tokenmill get`."""

import os
from collections.abc import Iterable
from pathlib import Path

from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import InputError
from tokenmill.core.output_folder import OutputFolder, OutputRecord
from tokenmill.core.outputs import check_writable, out_folder
from tokenmill.core.results import Lines, Result
from tokenmill.exports.formats import FORMATS
from tokenmill.exports.target import ExportTarget
from tokenmill.pipeline.outputs.contents import (
    EXPORTS,
    FEATURES,
    NAMES,
    OTHER_RECIPE,
    README,
    RECIPE,
    REPORT,
    SHARDS,
    TOKENIZER,
    ReleaseWriter,
)
from tokenmill.pipeline.outputs.pinning import pinned_recipe
from tokenmill.recipe import Recipe
from tokenmill.recipe.recipe import REBUILD_FILES
from tokenmill.store import Store
from tokenmill.store.location import Location, existing_store
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, check_parts, find_release, latest_release
from tokenmill.store.store import relinking
from tokenmill.tokenizer.output_folder import check_same_ids, known_versions
from tokenmill.tokenizer.result import TokenizerResult

_FOLDERS_REMEMBERED = 20


class Outputs(Result):
    """A release's files under plain names. A part that the release lacks is None."""

    release: str
    path: Path
    readme: Path
    tokenizer: Path
    report: Path | None
    shards: Path | None
    features: Path | None
    exports: list[Path]
    """A folder for each of the release's exports, in order."""
    recipe: Path | None = None
    """The recipe that builds the release again. A folder from an older tokenmill has none."""

    def lines(self) -> Lines:
        yield "Release", self.release
        yield "Tokenizer", str(self.tokenizer)
        parts = [("Report", self.report), ("Shards", self.shards), ("Features", self.features)]
        parts += [*(("Export", path) for path in self.exports), ("Recipe", self.recipe)]
        yield from ((heading, str(path)) for heading, path in parts if path)
        yield "README", str(self.readme)


def holds(written: OutputRecord, release: Release) -> bool:
    """Return whether a folder's record is that of this release."""
    notes = written.notes
    return (notes.get("release"), notes.get("parts")) == (str(release), release.parts)


def outputs_in(folder: Path, written: OutputRecord) -> Outputs:
    """Return the paths of the release that the folder's record lists."""
    paths = {name: folder / name for name in written.entries}
    return Outputs(
        release=written.notes["release"],
        path=folder,
        readme=folder / README,
        tokenizer=folder / TOKENIZER,
        report=paths.get(REPORT),
        shards=paths.get(SHARDS),
        features=paths.get(FEATURES),
        exports=[folder / name for name in written.notes["exports"]],
        recipe=paths.get(RECIPE) or paths.get(OTHER_RECIPE),
    )


def names_of(evaluation: object, tokens: object, features: object, exports: object) -> list[str]:
    """Return the entries at the top of the folder of a release that has these parts."""
    parts = {REPORT: evaluation, SHARDS: tokens, FEATURES: features, EXPORTS: exports}
    return [README, TOKENIZER, REBUILD_FILES, *(name for name, part in parts.items() if part)]


def remember_folder(store: Store, release: Release, folder: Path) -> None:
    """Note in the store where a release was written, for `find_outputs`."""
    known = _known_folders(store, release)
    folders = list(dict.fromkeys([str(folder), *known]))[:_FOLDERS_REMEMBERED]
    if folders != known:
        store.write_memo(["out", release.name], {"folders": folders})


def find_outputs(store: Store, release: Release) -> Outputs | None:
    """Return the folder on this machine that was last given this release and still holds it."""
    for folder in map(Path, _known_folders(store, release)):
        written = OutputFolder(folder).written()
        if holds(written, release) and all((folder / name).exists() for name in written.entries):
            return outputs_in(folder, written)
    return None


def _known_folders(store: Store, release: Release) -> list[str]:
    return list(store.read_memo(["out", release.name]).get("folders", []))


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
    """Raise InputError if a run could not write `out`. `exports` are the exports' own paths."""
    real = folder.resolve()
    if recipe.rebuilds and Path(recipe.rebuilds.inputs).parent.parent.resolve() == real:
        raise InputError(
            f"{folder}: holds {recipe.rebuilds.release}, which its rebuild would replace. Give "
            "--out another folder."
        )
    for export in exports:
        if real.is_relative_to(export) or any(export.is_relative_to(real / n) for n in NAMES):
            raise InputError(
                f"{export}: an export would be written there, and out ({folder}) would replace "
                f"it. Remove the export's own out to find it in {folder / 'exports'}, or choose "
                "another path."
            )
    tokens = recipe.encode and recipe.sources
    check_folder(store, folder, names_of(recipe.evaluate, tokens, recipe.features, recipe.exports))


def check_ids(recipe: Recipe, tokenizer: TokenizerResult) -> None:
    """Raise InputError if this tokenizer may not replace the one in a recipe's outputs."""
    outputs = [OutputFolder(recipe.out_path)] if recipe.out_path else []
    for export in recipe.exports:
        if export.out:
            outputs.append(
                ExportTarget.at(FORMATS[export.format], export.out, recipe.folder).output
            )
    for output in outputs:
        sha256 = tokenizer.details.stored.definition.sha256
        check_same_ids(tokenizer.provenance.store, output, sha256)


def check_folder(store: Store, folder: Path, names: list[str], sha256: str | None = None) -> None:
    """Raise InputError unless these entries, with the tokenizer of that hash, can be written."""
    if not store.is_remote and folder.resolve().is_relative_to(str(store)):
        raise InputError(f"{folder}: is inside the store. Choose a folder outside {store}.")
    check_writable(folder, folder=True, flag='"out"')
    (output := OutputFolder(folder)).check(names)
    if sha256:
        check_same_ids(store, output, sha256)


def write_release(
    store: Store, release: Release, folder: Path, *, keep_newer: bool = False
) -> Outputs | None:
    """Make the folder hold the release. If it does already, no file is touched.

    With `keep_newer`, return None if a run that ended sooner has put a later release there.
    """
    names = names_of(*map(release.parts.get, ("evaluation", "tokens", "features", "export 0")))
    check_folder(store, folder, names, release.meaning)
    output = OutputFolder(folder, exchange=True)
    pinned = pinned_recipe(store, release)
    recipe = digest_of_value(vars(pinned))
    if not _is_up_to_date(output, release, recipe):
        check_parts(store, release)
        known_versions(store, release.meaning)  # The store still knows it after `gc`.
        notes: Record = {"release": str(release), "parts": release.parts, "recipe": recipe}
        hashes: dict[Path, str] = {}
        linked = output.written().notes.get("links", {}).values()
        with (
            relinking(
                store, [*release.artifacts, *(f["version"] for f in pinned.files.values()), *linked]
            ),
            output.replacing(notes, hashes) as draft,
        ):
            check_folder(store, folder, names, release.meaning)  # Another run may have written.
            old, latest = output.written(), keep_newer and latest_release(store, release.name)
            if latest and latest.number > release.number and holds(old, latest):
                return None
            at_hand = {file.digest: folder / name for name, file in old.files.items()}
            contents = ReleaseWriter(store, release, draft, at_hand, hashes)
            is_taken = os.path.lexists(folder / RECIPE) and RECIPE not in old.files
            contents.write_recipe(pinned, path := folder / (OTHER_RECIPE if is_taken else RECIPE))
            notes |= {"exports": contents.write_all(path.name), "links": contents.links}
    remember_folder(store, release, folder)
    return outputs_in(folder, output.written())


def _is_up_to_date(output: OutputFolder, release: Release, recipe: str) -> bool:
    """Return whether the folder has all of the release, and still shares the store's files.

    The store replaces a file that it repairs, and the damaged one is then left here alone.
    `recipe` is the hash of the release's pinned recipe.
    """
    written = output.written()
    if not (
        holds(written, release) and written.notes.get("recipe") == recipe and output.is_complete()
    ):
        return False
    return all((output.path / name).stat().st_nlink > 1 for name in written.notes["links"])
