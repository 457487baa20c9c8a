"""Writes an output folder's `recipe.yaml`, and checks whether a run of one gave the same bytes."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from tokenmill.core.digests import digest_of_value
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import some
from tokenmill.corpus.concat import read_listing
from tokenmill.corpus.origins import short_hash
from tokenmill.features.folder import LISTING
from tokenmill.pipeline.changes import FileChanges, Fingerprints
from tokenmill.pipeline.outputs.pinning import PinnedRecipe
from tokenmill.recipe.recipe import REBUILD_FILES, RebuildSettings
from tokenmill.store import Artifact, Store
from tokenmill.store.releases import Release, intact_part
from tokenmill.tokenizer.stored import SKETCH
from tokenmill.tokens.listing import ORDER
from tokenmill.tokens.steps import INDEX

_INPUTS = f"{REBUILD_FILES}/inputs.json"
_DESCRIPTIONS = (".json", ".md", SKETCH, ORDER)


def write_recipe(
    store: Store, release: Release, pinned: PinnedRecipe, path: Path, final_folder: Path
) -> None:
    """Write the recipe and the hashes of its inputs. They will be moved to `final_folder`."""
    (path.parent / REBUILD_FILES).mkdir(exist_ok=True)
    (path.parent / _INPUTS).write_text(f"{pinned.inputs}\n")
    rebuilds = {
        "release": str(release),
        "built_in": pinned.folder,
        "inputs": _INPUTS,
        "outputs": output_hashes(store, release),
        "packages": pinned.packages,
    }
    start = os.path.relpath(Path(pinned.folder).resolve(), final_folder.resolve())
    fields = {"name": release.name, "folder": start, **pinned.recipe, "rebuilds": rebuilds}
    comments = [
        f"This recipe builds {release} again, and says whether it gave the same bytes:",
        f"  tokenmill run {path.name} --store EMPTY_FOLDER --out NEW_FOLDER",
        "If the data has moved, add --set folder=PATH.",
        *pinned.notes,
    ]
    header = "".join(f"# {' '.join(line.splitlines())}\n" for line in comments)
    body = yaml.safe_dump(fields, allow_unicode=True, sort_keys=False, width=100)
    path.write_bytes((header + body).encode(errors="backslashreplace"))


def output_hashes(store: Store, release: Release) -> dict[str, str]:
    """Return a hash of each part's data. Descriptions, which name the release, are left out."""

    def hashes(part: str, artifact: Artifact) -> object:
        if part == "corpus":
            return [member.shard.content for member in read_listing(store, artifact).members]
        if part.startswith("export "):
            return sorted(
                f.sha256 for n, f in artifact.files.items() if not n.endswith(_DESCRIPTIONS)
            )
        listing = json.loads(store.read(artifact.files[INDEX if part == "tokens" else LISTING]))
        splits = listing["splits"].items()
        return {split: [e.get("file", e)["sha256"] for e in entries] for split, entries in splits}

    return {"tokenizer": release.meaning} | {
        part: digest_of_value(hashes(part, intact_part(store, release, version)))
        for part, version in release.parts.items()
        if part.split()[0] in ("corpus", "tokens", "export", "features")
    }


class Rebuilt(Result):
    """How the run of an output folder's recipe compares with the release that it came from."""

    release: str
    """The release that was to be built again."""
    same: bool
    """Whether the documents, tokenizer.json, shards, exports and features have the same bytes."""
    outputs: list[str]
    """The parts that differ."""
    inputs: list[str]
    """The input files that differ."""
    packages: list[str]
    """The packages whose versions differ."""

    def lines(self) -> Lines:
        yield "Rebuild", self.verdict
        yield from (("", f"  {text}") for text in self.inputs)
        if self.packages and not self.same:
            yield "", f"  Other versions: {some(self.packages, 10)}"

    def notices(self) -> list[str]:
        """Return the run's warning, if it did not give the same bytes."""
        return [] if self.same else [". ".join([f"The rebuild {self.verdict}", *self.inputs]) + "."]

    @property
    def verdict(self) -> str:
        if self.same:
            others = ", though some inputs differ" if self.inputs else ""
            return f"gave the same bytes as {self.release}{others}"
        cause = "" if self.inputs else ". Its inputs are the same, so check versions and settings"
        return f"differs from {self.release} in its {', '.join(self.outputs)}{cause}"


def check_rebuild(
    store: Store, release: Release, pinned: PinnedRecipe, original: RebuildSettings
) -> Rebuilt:
    """Compare a release, and the inputs of its run, with what its recipe says of the original."""
    now = output_hashes(store, release)
    outputs = [
        part for part in original.outputs | now if original.outputs.get(part) != now.get(part)
    ]
    inputs = [f"{original.inputs} cannot be read, so the inputs were not compared"]
    with suppress(OSError, ValueError, AttributeError, TypeError):
        before = json.loads(Path(original.inputs).read_bytes())
        inputs = list(_changed_inputs(before, json.loads(pinned.inputs)))
    return Rebuilt(
        release=original.release,
        same=not outputs,
        outputs=outputs,
        inputs=inputs,
        packages=[
            f"{name} {pinned.packages[name]} (was {version})"
            for name, version in original.packages.items()
            if pinned.packages.get(name, version) != version
        ],
    )


def _changed_inputs(old: dict[str, Fingerprints], new: dict[str, Fingerprints]) -> Iterator[str]:
    """Yield the files that differ. A source that has moved may have another label or name."""

    def short(files: Fingerprints) -> Fingerprints:
        return {name: list(map(short_hash, hashes)) for name, hashes in files.items()}

    unknown = [short(files) for label, files in new.items() if label not in old]
    for label, files in old.items():
        before, candidates = short(files), [short(new[label])] if label in new else unknown
        if not any([*before.values()] == [*after.values()] for after in candidates):
            after = max(candidates, key=lambda own: len(own.keys() & before.keys()), default={})
            sentences = FileChanges.between(before, after).sentences() or ["in another order"]
            yield f"{label}: {'; '.join(sentences)}"
