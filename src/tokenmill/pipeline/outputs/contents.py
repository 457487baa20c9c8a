"""Writes a release's parts under plain names into an empty folder, with a README on them."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tokenmill.core.outputs import write_json, write_markdown
from tokenmill.core.progress import current_progress
from tokenmill.core.table import Column, Table
from tokenmill.core.text import counted, literal
from tokenmill.exports.mix.plan import SourceName, with_names, write_mix_readme
from tokenmill.exports.target import with_checksum, with_origins
from tokenmill.features.folder import LISTING, read_listing
from tokenmill.pipeline.outputs.pinning import PinnedRecipe, export_description
from tokenmill.pipeline.outputs.rebuild import write_recipe
from tokenmill.recipe.recipe import REBUILD_FILES
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, intact_part
from tokenmill.store.store import try_link
from tokenmill.tokenizer.output_folder import CARD, complete_config, without_sketch
from tokenmill.tokenizer.stored import CONFIG, SKETCH
from tokenmill.tokens.listing import (
    MANIFEST,
    ORDER,
    describe,
    list_release,
    release_origins,
    shard_entry,
    stored_order,
)

README, REPORT = "README.md", "report.html"
TOKENIZER, SHARDS, FEATURES, EXPORTS = "tokenizer", "shards", "features", "exports"
RECIPE, OTHER_RECIPE = "recipe.yaml", "release-recipe.yaml"
"""The name of the release's recipe, and its name where the user's own recipe has that one."""
NAMES = (README, REPORT, TOKENIZER, SHARDS, FEATURES, EXPORTS, REBUILD_FILES)
_ABOUT_THIS_MACHINE = re.compile(r"token|use_auth_token|proxies|.*_(path|dir|folder)")
"""Arguments of from_pretrained that transformers has saved into tokenizers' configs."""
_EDITABLE = (".json", ".md", ".txt", ".html", ".jinja", ".tiktoken", ".py")
"""Files that are copied and never linked, since saving over a link would damage the store."""


@dataclass
class ReleaseWriter:
    """A folder that is being filled with one release."""

    store: Store
    release: Release
    folder: Path
    at_hand: Mapping[str, Path] = field(default_factory=dict)
    """Files on the folder's disk, by hash. They are linked where the store's own cannot be."""
    hashes: dict[Path, str] = field(default_factory=dict)
    """The SHA-256 of each large file that was written."""
    links: dict[str, str] = field(default_factory=dict)
    """The artifact of each file that is linked to the store, by path within the folder."""

    def write_all(self, recipe: str) -> list[str]:
        """Write every part and the README, which names `recipe`. Return the exports' folders."""
        parts = self.release.parts
        self.write_tokenizer(TOKENIZER)
        if "evaluation" in parts:
            self._put(self._part("evaluation").files[REPORT], self.folder / REPORT)
        described = _Descriptions(
            recipe=recipe,
            has_report="evaluation" in parts,
            shards=self.write_shards() if "tokens" in parts else None,
            features=self._write_features() if "features" in parts else None,
            exports=dict(self._write_exports()),
        )
        if described.shards:
            self._write_traced(self.folder / SHARDS / MANIFEST, described.shards, None)
        _write_readme(self.folder / README, self.release, described)
        return list(described.exports)

    def write_recipe(self, pinned: PinnedRecipe, path: Path) -> None:
        """Write the recipe and the files that it refers to. `path` is where it will be moved."""
        for name, entry in pinned.files.items():
            intact_part(self.store, self.release, entry["version"])
            self._put(StoredFile(**entry), self.folder / name)
        write_recipe(self.store, self.release, pinned, self.folder / path.name, path.parent)

    def write_tokenizer(self, name: str) -> None:
        """Write the tokenizer with its card and its other formats."""
        self._put_all(self._part("card"), self.folder / name)
        card = self.folder / name / CARD
        card.write_bytes(without_sketch(card.read_bytes()))

    def write_shards(self) -> Record:
        """Write both splits as `export --format shards` does, and return their manifest."""
        listing, folder = list_release(self.store, str(self.release)), self.folder / SHARDS
        self._put_all(self._part("tokenizer"), folder)
        splits: dict[str, list[Record]] = {}
        for split, shards in listing.splits.items():
            digits, splits[split] = max(5, len(str(len(shards)))), []
            for number, shard in enumerate(shards):
                assert shard.stored
                self._put(shard.stored[1], path := folder / f"{split}-{number:0{digits}}.npz")
                splits[split].append(shard_entry(path, shard.source))
        files = listing.files(None)
        totals = sum(file.documents for file in files), sum(file.tokens for file in files)
        manifest = {
            **describe(listing.vocabulary, *totals),
            "export": "shards",
            "split": "all",
            "shuffle": None,
            **self._labels(),
            "files": sorted(path.name for path in folder.iterdir()),
            "splits": splits,
        }
        write_json(folder / MANIFEST, manifest)
        return manifest

    def _write_features(self) -> Record:
        index, folder = self._part("features"), self.folder / FEATURES
        self._put_all(index, folder)
        listing = read_listing(folder)
        for split, entries in listing["splits"].items():
            for number, entry in enumerate(entries):
                version = entry.pop("version")
                file = intact_part(self.store, self.release, version).files[entry["name"]]
                entry["name"] = f"{split}-{number:05}.npz"
                self._put(file, folder / entry["name"])
        write_json(folder / LISTING, listing)
        return listing

    def _write_exports(self) -> Iterator[tuple[str, Record]]:
        """Yield each export's folder and description, with the names that the store leaves out."""
        sources = zip(self.release.labels, self.release.sources, strict=True)
        names = [SourceName(label, source.get("language")) for label, source in sources]
        for part in (part for part in self.release.parts if part.startswith("export ")):
            artifact = self._part(part)
            file, stored = export_description(self.store, artifact)
            tokenizer = {**stored["tokenizer"], "name": str(self.release)}
            description = {**with_names(stored, names), "tokenizer": tokenizer, **self._labels()}
            description["files"] = [name for name in stored["files"] if name != SKETCH]
            self._put_all(artifact, folder := self._export_folder(description))
            description = with_checksum(description, folder, self.hashes)
            self._write_traced(folder / file, description, artifact.version)
            if "mix" in description:
                prefix = SHARDS if file == MANIFEST else description["split"]
                [path] = folder.glob(f"*{README}")
                write_mix_readme(path, description, prefix)
            yield f"{EXPORTS}/{folder.name}", description

    def _write_traced(self, path: Path, description: Record, export: str | None) -> None:
        """Write a description with its origins. They name the input files, so `push` has none."""
        origins = release_origins(self.store, self.release)
        order = stored_order(self.store, self.release, export) if export else None
        write_json(path, with_origins(description, path, origins, order))

    def _export_folder(self, description: Record) -> Path:
        words = [description["export"], *["mix"] * ("mix" in description)]
        name = "-".join(words + ["validation"] * (description["split"] == "validation"))
        paths = (self.folder / EXPORTS / (f"{name}-{n}" if n > 1 else name) for n in count(1))
        return next(path for path in paths if not path.exists())

    def _labels(self) -> Record:
        languages = [source.get("language") for source in self.release.sources]
        labels = {"release": str(self.release), "sources": self.release.labels}
        return {**labels, "languages": languages} if any(languages) else labels

    def _part(self, part: str) -> Artifact:
        return intact_part(self.store, self.release, self.release.parts[part])

    def _put_all(self, artifact: Artifact, folder: Path) -> None:
        for name, file in artifact.files.items():
            if name not in (SKETCH, ORDER):
                self._put(file, folder / name)
        if CONFIG in artifact.files:
            complete_config(folder)

    def _put(self, file: StoredFile, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in _EDITABLE:
            self.store.copy(file, path)
            if file.name == CONFIG:
                _remove_private_keys(path)
            return
        self.hashes[path] = file.sha256
        stored, copy = self.store.address(file), self.at_hand.get(file.sha256)
        if isinstance(stored, Path) and try_link(stored, path):
            self.links[path.relative_to(self.folder).as_posix()] = file.version
        elif not (copy and try_link(copy, path)):
            progress = current_progress()
            progress.expect("copy", file.size)
            self.store.copy(file, path)
            progress.finish("copy", file.size, built=True)


def _remove_private_keys(path: Path) -> None:
    """Remove local paths and credentials from a tokenizer's config."""
    config = json.loads(path.read_bytes())
    if private := [key for key in config if _ABOUT_THIS_MACHINE.fullmatch(key)]:
        write_json(path, {key: config[key] for key in config if key not in private})


class _Descriptions(NamedTuple):
    """The descriptions of what a folder holds."""

    recipe: str
    has_report: bool
    shards: Record | None
    features: Record | None
    exports: dict[str, Record]
    """The description of each export, by its folder."""


def _write_readme(path: Path, release: Release, parts: _Descriptions) -> None:
    """Write the README of a release's folder: what its files are, and how to load them."""
    rows = [[f"`{name}`", text] for name, text in _rows(release, parts)]
    write_markdown(
        path,
        "tokenmill.pipeline.outputs",
        "README.md.jinja",
        title=_title(str(release)),
        date=release.created[:10],
        table=Table([Column("Path"), Column("Holds")], rows),
        mixes=[name for name, export in parts.exports.items() if "mix" in export],
        splits=parts.shards["splits"] if parts.shards else {},
        recipe=parts.recipe,
        has_features=bool(parts.features),
    )


def _title(name: str) -> str:
    """Return the name as Markdown. A README is often read as text, so a plain name stays plain."""
    return name if re.fullmatch(r"[A-Za-z0-9-]+@\d+", name) else literal(name)


def _rows(release: Release, parts: _Descriptions) -> Iterator[tuple[str, str]]:
    size = counted(release.facts["vocab_size"], "token")
    yield "tokenizer/", f"A {literal(release.facts['kind'])} tokenizer of {size}, with its card."
    if parts.has_report:
        yield "report.html", "The tokenizer's scores and samples. Open it in a browser."
    if parts.shards:
        yield "shards/", _shards_sentence(parts.shards)
    if parts.features:
        splits = parts.features["splits"].items()
        sizes = (f"{sum(e['examples'] for e in entries):,} {split}" for split, entries in splits)
        yield "features/", f"Fine-tuning examples: {' and '.join(sizes)}."
    for name, export in parts.exports.items():
        what = "A mix" if "mix" in export else "An export"
        splits = "both splits" if export["split"] == "all" else f"the {export['split']} split"
        size = counted(export["tokens"], "token")
        yield f"{name}/", f"{what} of {splits} in the format {literal(export['export'])}: {size}."
    yield parts.recipe, "The recipe that builds this release again."
    yield (
        f"{REBUILD_FILES}/",
        "The hashes of its inputs, and any code and tokenizers that it needs.",
    )


def _shards_sentence(manifest: Record) -> str:
    sizes = (
        f"{counted(sum(entry['tokens'] for entry in entries), f'{split} token')} in "
        f"{counted(len(entries), 'npz file')}"
        for split, entries in manifest["splits"].items()
        if entries
    )
    rows = manifest["tokenizer"]["largest_id"] + 1
    eod = manifest["eod_id"]
    end = "No id marks a document's end." if eod is None else f"Each document ends with id {eod}."
    return (
        f"The whole corpus as {manifest['dtype']}: {', and '.join(sizes) or 'no token'}. {end} "
        f"A model needs {rows:,} embedding rows."
    )
