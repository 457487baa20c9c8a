"""Pins a release's recipe, so that it builds the same release in any store.

The store keeps the result beside the release's record. It is that of the last run which gave the
release, so it follows data that has moved. `outputs.rebuild` writes it into an output folder.
"""

import inspect
import json
import os
import platform
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Any

from tokenmill.core.digests import digest_of_bytes, digest_of_file, digest_of_value
from tokenmill.core.errors import StoreError
from tokenmill.core.urls import redact_urls, user_path
from tokenmill.corpus.filters.language import HUB_MODEL
from tokenmill.corpus.filters.step import FilterStep
from tokenmill.corpus.ingest import IngestStep
from tokenmill.execution.runner import RunLog
from tokenmill.features.examples import ReadExamplesStep
from tokenmill.io.texts import STORED_TEXTS
from tokenmill.pipeline.changes import Fingerprints, fingerprints, released_files
from tokenmill.recipe import Recipe
from tokenmill.recipe.filters import function_name
from tokenmill.recipe.kinds import LOAD_OPTIONS
from tokenmill.recipe.recipe import REBUILD_FILES
from tokenmill.recipe.section import Section
from tokenmill.recipe.sources import EvaluationSets
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record, version_of
from tokenmill.store.releases import REFERENCE, Release, intact_part, recipe_record
from tokenmill.tokenizer.freeze import keep_step
from tokenmill.tokenizer.load.hub import public_commit
from tokenmill.tokenizer.load.step import LoadStep
from tokenmill.tokenizer.stored import CONFIG, DEFINITION
from tokenmill.tokens.listing import MANIFEST
from tokenmill.tokens.steps import INDEX

_SECRET_NAME = r"(?:api_?key|access_?key|secret|passw(?:or)?d|(?:hf|auth|access|api)_?token)\w*"
_SECRET = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|(AKIA|ASIA)[0-9A-Z]{16}|gh[pousr]_\w{30,}|AIza[\w-]{35})"
    r"|\bsk-(?=[\w-]*[A-Z])[\w-]{32,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY|://[\w.%-]+:[\w.%!$&*+=~-]+@"
    r"|(?i:signature|[?&](?:sig|token|key))=[\w%]{16}"
    rf"|(?i:{_SECRET_NAME}|\btoken)[\"']?\s*[=:]\s*[\"'](?=[^\"']*\d|[^\"']{{16}})[\w+/=.-]{{8,}}[\"']"
    rf"|(?im:^\w*{_SECRET_NAME}=[\w+/=.-]{{8,}}$)".encode()
)
_SCANNED_BYTES = 10_000_000
_IMPORT = re.compile(rb"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)
_COPY = "copy"


@dataclass
class PinnedRecipe:
    """All that a release needs to be built again, except its data."""

    recipe: Record
    folder: str
    """Where the recipe's relative paths started."""
    inputs: str = "{}"
    """JSON with the `Fingerprints` of each source, set, filter and loaded tokenizer. As one string,
    those of many files are quick to read and compare."""
    files: dict[str, Record] = field(default_factory=dict)
    """The stored files that the recipe refers to, by their paths in an output folder."""
    notes: list[str] = field(default_factory=list)
    """What could not be pinned, and what to do about it."""
    packages: dict[str, str] = field(default_factory=dict, compare=False)


def pinned_recipe(store: Store, release: Release) -> PinnedRecipe:
    """Return a release's pinned recipe. For an older release it is made from what that recorded."""
    if record := store.read_record(recipe_record(release)):
        return PinnedRecipe(**record)
    pins = _Pins(store, release, json.loads(json.dumps(release.recipe)), release.recipe["folder"])
    pins.from_the_record()
    return pins.finished()


def pin_recipe(store: Store, release: Release, recipe: Recipe, log: RunLog) -> PinnedRecipe:
    """Pin the recipe of a run that gave this release, and keep it in the store."""
    pins = _Pins(store, release, _with_defaults(recipe), str(recipe.folder))
    with suppress(OSError, StoreError):  # A read-only store still gives its release.
        pins.from_the_run(recipe, log)
        pinned, record = pins.finished(), store.read_record(recipe_record(release))
        if record and PinnedRecipe(**record) == pinned:
            return PinnedRecipe(**record)
        pinned.packages = _installed(pins.packages)
        store.write_record(recipe_record(release), asdict(pinned))
    return pins.pinned


def export_description(store: Store, export: Artifact) -> tuple[str, Record]:
    """Return the name and content of the JSON file that lists an export's other files."""
    named = [file for name, file in export.files.items() if name.endswith(".json")]
    for file in sorted(named, key=lambda file: (file.name != MANIFEST, file.size)):
        record = json.loads(store.read(file))
        if isinstance(record, dict) and {"export", "files"} <= record.keys():
            return file.name, record
    raise store.damaged(next(iter(export.files.values())))


def _with_defaults(value: Any) -> Any:
    """Return settings as JSON values. Unlike a model's dump, this leaves out no default."""
    if isinstance(value, EvaluationSets):
        return True
    if isinstance(value, Section):
        fields = type(value).model_fields
        return {k: _with_defaults(v) for k, v in value if not v == fields[k].default == ()}
    if isinstance(value, Mapping):
        return {key: _with_defaults(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_defaults, value))
    return str(value) if isinstance(value, Path) else value


def _sections(value: Any) -> Iterator[Record]:
    """Yield every group of settings in a recipe, at any depth."""
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            yield from _sections(item)


class _Pins:
    """Edits a recipe's keys until none depends on a store, on today's Hub or on a default."""

    def __init__(self, store: Store, release: Release, recipe: Record, folder: str) -> None:
        self._store, self._release, self._recipe = store, release, recipe
        self.pinned = PinnedRecipe(recipe, folder)
        self._inputs: dict[str, Fingerprints] = {}
        self.packages: set[str] = set()
        """The names of the plug-ins that ran, and of what the filter functions import."""

    def from_the_run(self, recipe: Recipe, log: RunLog) -> None:
        done = list(log.steps.values())
        read: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for step in (record.step for record in done):
            if isinstance(step, IngestStep | ReadExamplesStep):
                read[step.title.rpartition(" ")[0]] += ((p.name, p.sha256) for p in step.parts)
        self._inputs = {label: fingerprints(files) for label, files in read.items()}
        self._pin_filters([record.step for record in done if isinstance(record.step, FilterStep)])
        loads = {r.step.title: (r.step, r.version) for r in done if isinstance(r.step, LoadStep)}
        settings, evaluate = self._recipe["tokenizer"], self._recipe["evaluate"] or {}
        if keep_step(self._release, "tokenizer").key in log.versions:
            self._load_the_released_tokenizer()
        elif key := next((k for k in ("load", "like", "extend", "prune") if settings[k]), None):
            settings[key] = self._pin_tokenizer(f"tokenizer.{key}", settings[key], loads)
            if settings[key].startswith(REBUILD_FILES):  # A copy is never a bare vocabulary.
                settings |= dict.fromkeys(LOAD_OPTIONS)
        else:
            settings |= {"kind": recipe.tokenizer.trained_kind, **recipe.tokenizer.options}
        for n, name in enumerate(evaluate.get("compare", ())):
            evaluate["compare"][n] = self._pin_tokenizer(f"evaluate.compare.{n}", name, loads)
        for key in ("corpus", "features") if evaluate.get("sets") else ():
            # A stage that was called from Python was given no sets for true to stand for.
            if (section := getattr(recipe, key)) and section.keep_out is True:
                self._recipe[key]["keep_out"] = False
        features = self._recipe["features"] or {}
        if (name := features.get("chat_template")) and (path := self._path(name)).is_file():
            [copy] = self._copy("features.chat_template", "template", {path: None}) or [name]
            features["chat_template"] = copy

    def from_the_record(self) -> None:
        """Pin what can be known of a release whose run kept no pinned recipe."""
        store, release = self._store, self._release
        self._inputs = released_files(store, release)
        keys = (store.read_record(f"keys/{key}.json") for key in reversed(release.steps))
        packages = next(filter(None, keys), {}).get("packages", {})
        self.pinned.packages = packages | {"tokenmill": "an earlier version"}
        self._load_the_released_tokenizer()
        if evaluate := self._recipe["evaluate"]:
            evaluate["compare"] = [n for n in evaluate["compare"] if not REFERENCE.fullmatch(n)]
        if any("function" in section for section in _sections(self._recipe)):
            self.pinned.notes.append(
                "The version of tokenmill that made this release kept no copy of its filters' code."
            )

    def finished(self) -> PinnedRecipe:
        recipe, store, release = self._recipe, self._store, self._release
        recipe["name"], recipe["tokenizer"]["freeze"] = release.name, False
        for section in (recipe, *recipe.get("export", ())):
            section["out"] = None
        recipe["folder"] = recipe["rebuilds"] = None
        for source, label in zip(recipe.get("sources", ()), release.labels, strict=False):
            source["revision"] = release.commits.get(label, source["revision"])
        for source in (section for section in _sections(recipe) if section.get("dataset")):
            seen = f"remotes/{digest_of_value([source['dataset'], source.get('revision')])}.json"
            source["revision"] = (store.read_record(seen) or {}).get("commit", source["revision"])
        if "tokens" in release.parts and recipe["encode"]:
            index = store.read(intact_part(store, release, release.parts["tokens"]).files[INDEX])
            recipe["encode"]["prepend_bos"] = json.loads(index)["bos_id"] is not None
        for n, export in enumerate(recipe.get("export", ())):
            if version := release.parts.get(f"export {n}"):
                _, written = export_description(store, intact_part(store, release, version))
                if "mix" not in written:
                    export["shuffle"] = False if written["shuffle"] is None else written["shuffle"]
        if any(
            STORED_TEXTS.fullmatch(p) for s in recipe.get("sources", ()) for p in s.get("path", ())
        ):
            self.pinned.notes.append(
                "Texts that were passed from Python are only in the store. Give a file of them as "
                "the source's path to build the release elsewhere."
            )
        self.pinned.inputs = json.dumps(self._inputs, separators=(",\n", ": "))
        self.pinned.recipe = _without_secrets(recipe, "", self.pinned.notes)
        return self.pinned

    def _load_the_released_tokenizer(self) -> None:
        path = self._copy_tokenizer("tokenizer.load", "frozen", self._release.parts["tokenizer"])
        self._recipe["tokenizer"] = {"load": path}
        for source in self._recipe.get("sources", ()):
            source["weight"] = 1.0

    def _pin_tokenizer(self, key: str, name: str, loads: Mapping[str, tuple[LoadStep, str]]) -> str:
        """Return the Hub id with its commit, or else the path of a copy."""
        if name not in loads:  # A flow may release only some of its recipe's stages.
            return name
        step, version = loads[name]
        if commit := step.origin.commit:
            return f"{commit.repo}@{commit.sha}"
        path = PurePath(name)
        name = (path.parent if path.name == DEFINITION else path).name.strip(".") or "tokenizer"
        return self._copy_tokenizer(key, name, version)

    def _copy_tokenizer(self, key: str, name: str, version: str) -> str:
        folder = f"{REBUILD_FILES}/{key}/{name}"
        files = intact_part(self._store, self._release, version).files
        self.pinned.files |= {f"{folder}/{n}": asdict(files[n]) for n in (DEFINITION, CONFIG)}
        self._inputs[key] = {DEFINITION: [files[DEFINITION].sha256]}
        return folder

    def _pin_filters(self, steps: Sequence[FilterStep]) -> None:
        codes = {}
        for own in {id(step.filter): step.filter for step in steps}.values():
            self.packages.update([own.plugin.partition("==")[0]] if own.plugin else ())
            if own.kind == "function":
                codes[str(own.prepared.options)] = own.prepared.options
            elif own.prepared.needs:
                models = self._inputs.setdefault(f"filter {own.prepared.name}", {"model": []})
                models["model"] = sorted({*models["model"], *own.prepared.needs})
        for settings in (s for s in _sections(self._recipe) if "languages" in s and s.get("model")):
            settings["model"] = self._with_commit(settings["model"])
        names: dict[str, str] = {}
        for entry in (section for section in _sections(self._recipe) if section.get("function")):
            name = function_name(function := entry["function"])
            if callable(function):
                self._copy_source(name, function)
                entry["function"] = f"<{name}>"
                continue
            # A function that was given no document has no step, and is read from its file.
            main = self._path(function.rpartition(":")[0])
            code = codes.get(f"{main}:{name}")
            modules = [code.main, *(file for _, file in code.modules)] if code else []
            files: dict[Path, bytes | None] = {main: None}
            files |= {Path(file.path): file.content for file in modules}
            files |= dict.fromkeys(data := list(map(self._path, entry.get("depends_on", ()))))
            self.packages.update(n.decode() for f in modules for n in _IMPORT.findall(f.content))
            taken = name in names.values()
            label = names.setdefault(repr([*files]), f"{name}-{len(names)}" if taken else name)
            if copies := self._copy(f"filter {label}", f"filters/{label}", files):
                paths = dict(zip(files, copies, strict=True))
                entry["function"] = f"{paths[main]}:{name}"
                entry["depends_on"] = [paths[path] for path in data] or None

    def _with_commit(self, model: str) -> str:
        """Return a language identifier's Hub id with the commit that the store first saw."""
        hub = HUB_MODEL.fullmatch(model)
        if not hub or model.endswith((".bin", ".ftz")) or self._path(model).exists():
            return model
        topic = ["commit", model, self._inputs.get("filter language")]
        if not (memo := self._store.read_memo(topic)):
            if not (commit := public_commit(hub["repo"], hub["revision"])):
                return model
            self._store.write_memo(topic, memo := {"commit": commit})
        return f"{hub['repo']}@{memo['commit']}"

    def _copy_source(self, name: str, function: Any) -> None:
        """Keep the source of a function from Python. What it refers to cannot be known."""
        copies: list[str] = []
        with suppress(OSError, TypeError):
            source = inspect.getsource(getattr(function, "func", function)).encode()
            copies = self._copy(f"filter {name}", f"filters/{name}", {Path(f"{name}.py"): source})
        kept = f", and only its own lines are kept, in {copies[0]}" if copies else ""
        self.pinned.notes.append(
            f"The filter {name} was a function from Python{kept}. Name a file for it, as FILE:NAME."
        )

    def _copy(self, label: str, folder: str, files: Mapping[Path, bytes | None]) -> list[str]:
        """Keep some files as they lie to each other, and return their paths in an output folder.

        A file's content is given if the run has read it. If one has a secret, none is kept.
        """
        root = os.path.commonpath([os.path.normpath(path.absolute().parent) for path in files])
        names = {path: Path(os.path.relpath(path, root)).as_posix() for path in files}
        digests = {
            path: digest_of_file(path) if content is None else digest_of_bytes(content)
            for path, content in files.items()
        }
        self._inputs[label] = {names[path]: [digest] for path, digest in digests.items()}
        stored = {p: self._store.artifact(version_of([(_COPY, digests[p])])) for p in files}
        if private := next((p for p in files if not stored[p] and _has_secret(p, files[p])), None):
            self.pinned.notes.append(
                f"{private.name} seems to hold a password or a key, so the files of the {label} "
                "were not copied. Read secrets from the environment instead."
            )
            return []
        copies = {f"{REBUILD_FILES}/{folder}/{name}": path for path, name in names.items()}
        for name, path in copies.items():
            self.pinned.files[name] = asdict(
                (stored[path] or self._add(path, files[path])).files[_COPY]
            )
        return list(copies)

    def _add(self, path: Path, content: bytes | None) -> Artifact:
        with self._store.backend.scratch() as scratch:
            if content is None:
                shutil.copyfile(path, scratch / _COPY)
            else:
                (scratch / _COPY).write_bytes(content)
            return self._store.add(scratch, {})

    def _path(self, given: str) -> Path:
        return Path(self.pinned.folder) / user_path(given)


def _has_secret(path: Path, content: bytes | None) -> bool:
    if content is None:
        with path.open("rb") as file:
            content = file.read(_SCANNED_BYTES)
    return path.name.startswith(".") or bool(_SECRET.search(content))


def _without_secrets(value: Any, key: str, notes: list[str]) -> Any:
    """Return settings without unset keys and without credentials, and note each that is removed."""
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        kept = {n: _without_secrets(v, f"{key}.{n}", notes) for n, v in pairs if v is not None}
        return kept if isinstance(value, dict) else list(kept.values())
    if not isinstance(value, str):
        return value
    shown = str(redact_urls(value))
    is_named_so = re.search(rf"(\.token|{_SECRET_NAME})$", key, re.IGNORECASE)
    if is_named_so or _SECRET.search(shown.encode(errors="replace")):
        shown = "REMOVED"
    if shown != value:
        notes.append(
            f"{key[1:]} has lost what may be a secret. If it is needed, give it with --set."
        )
    return shown


def _installed(more: set[str]) -> dict[str, str]:
    """Return the versions of Python, of tokenmill with what it uses, and of some more packages."""
    from importlib.metadata import PackageNotFoundError, requires, version

    lines = (line for line in requires("tokenmill") or () if not re.search("== .(dev|docs)", line))
    required = (re.split(r"[^\w.-]", line)[0] for line in lines)
    found = {"python": platform.python_version()}
    for name in ("tokenmill", *sorted({*required, *more})):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
