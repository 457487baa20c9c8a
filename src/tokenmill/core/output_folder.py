"""`OutputFolder`, through which every file outside the store is written.

It has one rule: a file is replaced or removed only if tokenmill wrote it and nobody changed it.
"""

import ctypes
import glob
import json
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tokenmill.core.digests import checksum_of_file, digest_of_file
from tokenmill.core.errors import InputError
from tokenmill.core.locks import locked
from tokenmill.core.outputs import OUT_RECORD, check_writable, flush_to_disk, full_disk_explained
from tokenmill.core.text import some

WEIGHTS = re.compile(
    r".*\.(safetensors|pth?|ckpt|gguf|h5|keras|msgpack|pdparams|onnx|nemo|distcp)"
    r"|(.*model.*|.*weights.*|ckpt.*|checkpoint.*)\.bin"
)
"""The names under which trainers save a model's weights."""
_TOKENIZER = re.compile(r"tokenizer(_config)?\.json|vocab\.\w+|merges\.txt|.*\.(model|tiktoken)")
_LEFT_BY_FILE_MANAGERS = (".DS_Store", "Thumbs.db")
_DRAFT, _LOCK = ".tokenmill-draft", ".tokenmill-lock"
_AT_FDCWD, _EXCHANGE = -100, 2
_REPORT_TAG = b'<meta name="generator" content="tokenmill'
_DESCRIPTIONS = {
    "tokenizer": "tokenmill.json",
    "shards": "tokenmill.json",
    "features": "tokenmill-features.json",
    "model": "tokenmill-model.json",
}
_DEFINITION, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_CARD_TAG = b"\ntags: [tokenizer, tokenmill]\n"
_BESIDE_CARD = ("vocab.json", "merges.txt", "vocab.txt", "tokenizer.tiktoken", "tiktoken.json")
_LARGEST_HEADER = 1024
_SHA256_DIGITS = 64
_SLACK_NS = 10**9
_DATASET = re.compile(r"(.+)(\.idx|_ids\.npz)")
_CACHE_DESCRIPTION = re.compile(r"([0-9a-f]{32})(-.*description\.txt|\.dsc)")


class WrittenFile(NamedTuple):
    """A file as it was when tokenmill wrote it."""

    size: int
    mtime_ns: int
    digest: str
    """The SHA-256 of a stored file or a tokenizer.json. Any other has its shorter checksum."""

    def is_at(self, path: Path) -> bool:
        """Return whether the path holds these bytes. Only a file with another time is hashed."""
        if path.is_symlink() or not path.is_file() or (stat := path.stat()).st_size != self.size:
            return False
        digest_of = digest_of_file if len(self.digest) == _SHA256_DIGITS else checksum_of_file
        return stat.st_mtime_ns == self.mtime_ns or digest_of(path) == self.digest


@dataclass
class OutputRecord:
    """The record of an output: its files, by path within the folder, and what its writer noted."""

    files: dict[str, WrittenFile] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, record: dict[str, Any]) -> "OutputRecord":
        files = {  # Earlier releases called the digest "sha256".
            name: WrittenFile(
                entry["size"], entry["mtime_ns"], entry["sha256" if "sha256" in entry else "digest"]
            )
            for name, entry in record.pop("files").items()
            if {"", ".", ".."}.isdisjoint(name.split("/"))
        }
        return cls(files, record)

    @property
    def entries(self) -> set[str]:
        """The files and subfolders of the output that are at the top of its folder."""
        return {name.partition("/")[0] for name in self.files}

    def save(self, path: Path) -> None:
        """Write the record as JSON, and flush it to disk."""
        files = {name: file._asdict() for name, file in self.files.items()}
        path.write_text(json.dumps({**self.notes, "files": files}))
        flush_to_disk(path)


@dataclass(frozen=True)
class OutputFolder:
    """Some files in a folder that are replaced together. Its other files are left alone."""

    path: Path
    name: str = ""
    """The name that tells apart the outputs in one folder. A release's output has none."""
    exchange: bool = False
    """Whether to exchange the whole folder with the new one in one step, where that is possible."""

    @property
    def record(self) -> Path:
        """The hidden file that lists what tokenmill wrote."""
        return self._own(OUT_RECORD)

    def written(self) -> OutputRecord:
        """Return the output's record. With none that can be read, every file is the user's."""
        for read in (
            lambda: json.loads(self.record.read_bytes()),
            lambda: _record_from_description(self.path, self.name),
        ):
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                return OutputRecord.of(read())
        return OutputRecord()

    def is_complete(self) -> bool:
        """Return whether every recorded file is there, and no killed run has left anything."""
        leftovers = self._own(_DRAFT), self._own(_LOCK), self._beside
        files = (self.path / name for name in self.written().files)
        return all(map(Path.exists, files)) and not any(map(Path.exists, leftovers))

    def entries(self) -> list[str]:
        """Return the names at the top of the folder, without this output's hidden ones."""
        own = {self._own(kind).name for kind in (OUT_RECORD, _DRAFT, _LOCK)}
        return sorted({path.name for path in self.path.glob("*")} - own)

    def weights(self) -> list[str]:
        """Return the names of a model's weights at the top of the folder, unless they are ours."""
        return sorted({*filter(WEIGHTS.fullmatch, self.entries())} - self.written().entries)

    def check(self, names: Iterable[str], *, unchanged: Collection[str] = ()) -> OutputRecord:
        """Raise InputError if writing these entries would lose a file. Return the old record.

        The files in `unchanged` already hold what would be written.
        """
        check_writable(self.path, folder=True)
        for parent in self.path.resolve().parents:
            if parent.name == "artifacts" and parent.with_name("tokenmill-store.json").exists():
                raise InputError(f"{self.path}: is inside a store. Choose a folder outside it.")
        old = self.written()
        names = sorted({*names, *old.entries})
        changing = [name for name in names if name not in unchanged]
        replaces_tokenizer = _has_tokenizer(changing) and _has_tokenizer(self.entries())
        if replaces_tokenizer and (weights := self.weights()):
            raise InputError(
                f"{self.path}: holds a model's weights ({some(weights)}), which need the "
                "tokenizer that lies beside them. Choose another folder."
            )
        caches = set(_index_caches(self.path, old.files))
        present = {
            path.relative_to(self.path).as_posix(): path
            for name in changing
            for path in _files_under(self.path / name)
            if path.name not in _LEFT_BY_FILE_MANAGERS and path not in caches
        }
        # An empty file with the output's name only reserves that name, as those of mktemp do.
        others = (n for n, path in present.items() if n != self.name or not _is_empty(path))
        if lost := [name for name in others if name not in old.files]:
            problem = f"holds {some(lost)}, which tokenmill did not write as part of this output"
        elif lost := [n for n in old.files if n in present and not old.files[n].is_at(present[n])]:
            problem = f"{some(lost)} changed after tokenmill wrote to this folder"
        else:
            return old
        raise InputError(
            f"{self.path}: {problem}, and {'it' if len(lost) == 1 else 'they'} would be lost. "
            f"Move or delete {'that file' if len(lost) == 1 else 'those files'}, or choose "
            "another place."
        )

    @contextmanager
    def replacing(
        self, notes: Mapping[str, object] | None = None, hashes: Mapping[Path, str] | None = None
    ) -> Iterator[Path]:
        """Yield an empty folder, whose files replace the old ones if the block succeeds.

        The block may still add to `notes`, which go into the record, and to `hashes`, which has
        the digests of files that need not be hashed again. If it writes nothing, nothing changes.
        """
        is_new, draft = not self.path.exists(), self._own(_DRAFT) / "new"
        try:
            with full_disk_explained(self.path), locked(self._own(_LOCK)):
                self._remove_drafts()  # Their names are fixed, so this clears up after a kill.
                try:
                    draft.mkdir(parents=True)
                    with full_disk_explained(self.path, draft):
                        yield draft
                        new = OutputRecord(
                            dict(_finish_files(draft, hashes or {})), dict(notes or {})
                        )
                    if new.files:
                        self._swap(draft, new)
                finally:
                    self._remove_drafts()
        finally:
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()

    @contextmanager
    def amending(self) -> Iterator[Path]:
        """Yield an empty folder, whose few files replace those of their names in the output."""
        with full_disk_explained(self.path), locked(self._own(_LOCK)):
            self._remove_drafts()
            try:
                (draft := self._own(_DRAFT)).mkdir()
                yield draft
                new, record = dict(_finish_files(draft, {})), self.written()
                self.check(new, unchanged=record.entries - new.keys())
                OutputRecord(record.files | new, record.notes).save(draft / self.record.name)
                # A kill leaves a file missing, so the output is written again, and never wrong.
                for name in new:
                    (self.path / name).unlink(missing_ok=True)
                for name in (self.record.name, *new):
                    (draft / name).replace(self.path / name)
            finally:
                self._remove_drafts()

    def _swap(self, draft: Path, new: OutputRecord) -> None:
        """Move all old files out before any new one in, so the folder never holds parts of both."""
        same = {n for n, file in new.files.items() if "/" not in n and file.is_at(self.path / n)}
        old = self.check(new.entries, unchanged=same)  # Writing may have taken a long time.
        names = sorted(old.entries | new.entries, key=_arrival_order)
        _remove_index_caches(self.path, {*old.files, *new.files} - same)
        new.save(draft / self.record.name)
        if self.exchange and self._exchange(draft, [*names, self.record.name]):
            return
        (aside := draft.with_name("old")).mkdir()
        if old.files:  # They may be known only by their description, which is the first to leave.
            old.save(aside / self.record.name)
            (aside / self.record.name).replace(self.record)
        # The record leaves last and arrives first, so it lists whatever a kill leaves.
        names.insert(0, self.record.name)
        moves = [(self.path / name, aside / name) for name in reversed(names)]
        moves += [(draft / name, self.path / name) for name in names]
        done = []
        try:
            for source, destination in moves:
                if source.exists():
                    source.replace(destination)
                    done.append((source, destination))
        except BaseException:
            for source, destination in reversed(done):
                destination.replace(source)
            raise

    def _exchange(self, draft: Path, names: Collection[str]) -> bool:
        """Exchange the folder with the draft. Return False if that is not possible."""
        folder, beside, ours = self.path.resolve(), self._beside, {*names, draft.parent.name}
        others = [path for path in folder.iterdir() if path.name not in ours]
        # A trainer may be writing to a subfolder, and a shell would be left in the old folder.
        if any(path.is_dir() and not path.is_symlink() for path in others) or folder.samefile("."):
            return False
        try:
            draft.replace(beside)
            for path in others:
                os.link(path, beside / path.name, follow_symlinks=False)
            shutil.copystat(folder, beside)
            os.chown(beside, folder.stat().st_uid, folder.stat().st_gid)
            _exchange_paths(beside, folder)
        except OSError:  # A mount point, a read-only parent, or a file system such as NFS.
            if not draft.exists():
                beside.replace(draft)
            return False
        for path in beside.iterdir():  # The user may have saved one in the last moment.
            if path.name not in ours:
                path.replace(folder / path.name)
        return True

    def _own(self, kind: str) -> Path:
        return self.path / (f".{self.name}{kind}" if self.name else kind)

    @property
    def _beside(self) -> Path:
        folder = self.path.resolve()
        return folder.parent / f".{folder.name}{self._own(_DRAFT).name}"

    def _remove_drafts(self) -> None:
        for draft in (self._own(_DRAFT), self._beside):
            shutil.rmtree(draft, ignore_errors=True)


def write_file(path: Path, data: bytes) -> OutputFolder:
    """Write an output that is one small file."""
    with (output := OutputFolder(path.parent, path.name)).replacing() as draft:
        (draft / path.name).write_bytes(data)
    return output


def _finish_files(draft: Path, hashes: Mapping[Path, str]) -> Iterator[tuple[str, WrittenFile]]:
    """Flush the draft's files to disk, and yield their entries for the record."""
    for path in _files_under(draft):
        flush_to_disk(path)
        # A tokenizer is known by its SHA-256, in the store and in other outputs.
        digest_of = digest_of_file if path.name == _DEFINITION else checksum_of_file
        stat, digest = path.stat(), hashes.get(path) or digest_of(path)
        yield (
            path.relative_to(draft).as_posix(),
            WrittenFile(stat.st_size, stat.st_mtime_ns, digest),
        )


def _arrival_order(name: str) -> tuple[bool, bool, str]:
    """Return a sort key that puts data first, and last the files without which nothing opens."""
    return name.startswith(("tokenizer.json", "tokenmill")), name.endswith((".json", ".md")), name


def _files_under(path: Path) -> Iterator[Path]:
    """Yield everything but folders. A symbolic link is not followed."""
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from _files_under(child)
    elif os.path.lexists(path):
        yield path


def _has_tokenizer(names: Iterable[str]) -> bool:
    return any(map(_TOKENIZER.fullmatch, names))


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.lstat().st_size


def _exchange_paths(first: Path, second: Path) -> None:
    """Swap two paths in one system call, which Python's standard library lacks."""
    libc, one, other = ctypes.CDLL(None, use_errno=True), bytes(first), bytes(second)
    if sys.platform == "darwin":
        failed = libc.renamex_np(one, other, _EXCHANGE)
    else:
        rename = getattr(libc, "renameat2", None)
        failed = not rename or rename(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE)
    if failed:
        raise OSError(ctypes.get_errno(), "The paths cannot be exchanged")


def _record_from_description(folder: Path, name: str) -> dict[str, Any]:
    """Return a record for an output from before records were kept. Raise if there is none.

    A file must have the hash that the description gives. Without one, it must have the size that
    the description implies, and be no newer than the description, which was written last.
    """
    known: dict[str, str | range | None]
    if name.endswith((".html", ".htm", ".tokenmill.schema.json")):
        path, fields = folder / name, {}
        known = (
            {name: None} if name.endswith(".json") or _starts_with_tag(path, _REPORT_TAG) else {}
        )
    else:
        path = folder / _DESCRIPTIONS.get(name, f"{name}.json")
        fields = json.loads(path.read_bytes())
        known = {**_described_files(folder, name, fields), path.name: None}
    files = {}
    for file, proof in known.items():
        if (folder / file).is_file():
            stat = (folder / file).stat()
            fits = not isinstance(proof, range) or stat.st_size in proof
            is_old = stat.st_mtime_ns <= path.stat().st_mtime_ns + _SLACK_NS
            digest = proof if isinstance(proof, str) else ""
            time = stat.st_mtime_ns if fits and is_old and not digest else -1
            files[file] = {"size": stat.st_size, "mtime_ns": time, "digest": digest}
    return {"files": files, "tokenizer": fields.get("tokenizer", {}).get("sha256")}


def _described_files(
    folder: Path, name: str, fields: dict[str, Any]
) -> dict[str, str | range | None]:
    """Return the files that a description speaks of, each with its hash or its possible sizes."""
    if name == "model":
        return dict(fields["files"])
    tokenizer = {_DEFINITION: fields["tokenizer"].get("sha256"), _CONFIG: None}
    if name == "features":
        return tokenizer | {e["name"]: e["sha256"] for s in fields["splits"].values() for e in s}
    if name == "tokenizer" and fields["settings"] is not None:
        cards = [
            card
            for card in ("README.md", "MODEL_CARD.md")
            if _starts_with_tag(folder / card, _CARD_TAG)
        ]
        others = *cards, *_BESIDE_CARD, "id_map.json", "training_sketch.npy"
        return tokenizer | dict.fromkeys(others)
    listed: dict[str, str | range | None] = dict.fromkeys(fields.get("files", [name]))
    if "origins" in fields:
        listed[fields["origins"]["file"]] = None
    if "mix" in fields:
        listed["README.md" if name == "shards" else f"{name}.README.md"] = None
    if name == "shards":
        entries = (entry for split in fields.get("splits", {}).values() for entry in split)
        return listed | tokenizer | {e["file"]: range(e["size"], e["size"] + 1) for e in entries}
    size = fields["tokens"] * (2 if fields["dtype"] == "uint16" else 4)
    if name in listed and fields.get("export", "npz") in ("npz", "megatron", "nanogpt", "llmc"):
        size += 0 if name.endswith(".bin") else 4 * fields["documents"]
        listed[name] = range(size, size + _LARGEST_HEADER + 1)
    return listed


def _starts_with_tag(path: Path, tag: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return tag in file.read(1024)


def _index_caches(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield the sample indices that Megatron and PaddleNLP cached for the datasets among `names`.

    They are keyed on a dataset's path and not its content, so a trainer would apply old ones to
    new data. `names` are paths within the folder.
    """
    for dataset in filter(None, map(_DATASET.fullmatch, names)):
        parent, name = (folder / dataset[1]).parent, Path(dataset[1]).name
        # Older versions of both write PREFIX_train_indexmap_*.npy.
        old_style = re.compile(
            rf"{re.escape(name)}_(gpt_)?(train|valid|test)(_\d+)?_indexmap.*\.npy"
        )
        yield from (path for path in parent.glob("*.npy") if old_style.fullmatch(path.name))
        # Newer ones describe each entry, also a blend's, in a file that names its datasets.
        # Megatron's default folder is PREFIX/cache/CLASS_indices, and PaddleNLP's is index-cache.
        mention = re.compile(rf'(/|"dataset_path": "|Data prefix ){re.escape(name)}(",?)?$', re.M)
        for place in ("", "*/", f"{glob.escape(name)}/cache/*/"):
            for path in list(parent.glob(place + "[0-9a-f]" * 32 + "*")):
                if (entry := _CACHE_DESCRIPTION.fullmatch(path.name)) and (
                    "cache/" in place or mention.search(path.read_text(errors="replace"))
                ):
                    yield from (*path.parent.glob(f"{entry[1]}[-_]*.npy"), path)


def _remove_index_caches(folder: Path, names: Iterable[str]) -> None:
    """Remove the datasets' cached sample indices, and their folders if those are then empty."""
    for path in list(_index_caches(folder, names)):
        path.unlink(missing_ok=True)
        if path.parent.name.endswith("_indices"):
            with suppress(OSError):
                for parent in path.relative_to(folder).parents[:3]:
                    (folder / parent).rmdir()
