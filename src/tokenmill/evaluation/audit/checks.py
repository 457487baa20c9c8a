"""Runs every check on a folder of tokenizer files: `audit_folder`."""

import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import orjson
from tokenizers import Tokenizer

from tokenmill.core.errors import DocumentTooLongError, InputError
from tokenmill.engines.definition import Json, encode_only
from tokenmill.engines.encoded import Texts
from tokenmill.engines.reference import Reference
from tokenmill.evaluation.audit import config_mismatch, numbering, text
from tokenmill.evaluation.audit.files import Files
from tokenmill.evaluation.audit.probes import PROBES
from tokenmill.evaluation.audit.reachability import Reachability
from tokenmill.evaluation.audit.result import Finding
from tokenmill.evaluation.audit.special_ids import check_special_ids, undefined_in_template
from tokenmill.tokenizer.importers.config_files import ConfigFiles
from tokenmill.tokenizer.importers.folder import read_folder
from tokenmill.tokenizer.origin import Hints
from tokenmill.tokenizer.pretrained import auto_tokenizer
from tokenmill.tokenizer.stored import CONFIG, DEFINITION, MODEL_CONFIG, VOCAB_JSON

_SAMPLE_BYTES = 2_000_000
_LONGEST_LINE = 10_000
"""In characters. A longer line is checked in parts."""


@dataclass(frozen=True)
class Input:
    batches: Iterable[Texts]
    bytes: int


@dataclass
class _Loaded:
    tokenizer: Tokenizer | None = None
    roles: dict[str, str] = field(default_factory=dict)
    refusal: str | None = None


def audit_folder(
    folder: Path, label: str, hints: Hints, given: Input | None, *, ours: bool
) -> list[Finding]:
    """Return the findings, errors first. The folder is a scratch copy.

    `ours`: tokenmill saved these files, and has compared them with AutoTokenizer then.
    """
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    findings = _findings(folder, Files.read(folder), _load(folder, label, hints), given, ours)
    return sorted(findings, key=lambda finding: finding.severity != "error")


def _findings(
    folder: Path, files: Files, loaded: _Loaded, given: Input | None, ours: bool
) -> Iterator[Finding]:
    tokenizer, roles = loaded.tokenizer, loaded.roles
    if loaded.refusal:
        message = "It cannot be loaded, so only its ids were checked. Fix it, or get a new copy."
        yield Finding.of("cannot_load", message, [loaded.refusal], error=True)
    if files.unreadable and not loaded.refusal:
        message = "Some of its files are not JSON objects. Fix them, or get a complete copy."
        yield Finding.of("cannot_load", message, files.unreadable, error=True)
    ids = tokenizer.get_vocab() if tokenizer else dict(files.added) | dict(files.entries)
    yield from numbering.check_holes(files, ids)
    yield from numbering.check_duplicates(files, ids)
    if tokenizer:
        spec = _spec(_plain(tokenizer), files)
        reference = Reference(encode_only(orjson.dumps(spec)))
        reachability = Reachability(tokenizer, spec, ids)
        yield from reachability.findings()
        lines = list(PROBES)
        if given:
            lines, uses = _read(given, reference)
            if uses is not None:
                yield from text.check_unused(reachability, uses, sum(uses.values()))
        yield from text.check_loss(reference, lines, given=bool(given))
        yield from text.check_bytes(reachability, ids)
        yield from text.check_added_tokens(reference)
        yield from text.check_marks(reference, lines, given=bool(given))
        del reference, reachability
        has_config = any((folder / name).exists() for name in (CONFIG, MODEL_CONFIG))
        # With an undefined token in the template, the library panics on any text.
        if files.spec and has_config and not ours and not undefined_in_template(files):
            found, roles = _with_auto_tokenizer(folder, files, tokenizer, lines, bool(given))
            yield from found
    if ids:
        yield from check_special_ids(files, ids, roles)


def _load(folder: Path, label: str, hints: Hints) -> _Loaded:
    """Raises InputError where the flags are at fault, or a bare file may need one."""
    if (folder / DEFINITION).exists() and hints == Hints(binding=hints.binding):
        try:
            tokenizer = Tokenizer.from_file(str(folder / DEFINITION))
        except BaseException as error:  # tokenizers raises Exception, or panics.
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            return _Loaded(refusal=f"{DEFINITION}: {_first_line(error, folder)}")
        if not tokenizer.get_vocab_size():
            return _Loaded(refusal=f"{DEFINITION}: its vocabulary is empty")
        return _Loaded(tokenizer)
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as name:
        copy = shutil.copytree(folder, Path(name, "tokenizer"))  # Reading rewrites the files.
        try:
            imported = read_folder(copy, label, hints)
        except InputError as error:
            if hints == Hints(binding=hints.binding) and (folder / VOCAB_JSON).exists():
                # A cached finding may hold no path.
                return _Loaded(refusal=str(error).removeprefix(f"tokenizer {label}: "))
            raise
    if (folder / DEFINITION).exists():  # The hints were right, and change nothing.
        return _load(folder, label, Hints())
    return _Loaded(imported.tokenizer, imported.roles)


def _plain(tokenizer: Tokenizer) -> Tokenizer:
    """Switch off what makes the ids depend on more than the text."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    return tokenizer


def _spec(tokenizer: Tokenizer, files: Files) -> Json:
    """Return tokenizer.json with what the library fills in. Saving it would lose shared ids."""
    if not files.spec:
        return dict(orjson.loads(tokenizer.to_str()))
    spec: Json = {"model": files.spec["model"] | {"type": type(tokenizer.model).__name__}}
    for name in ("normalizer", "pre_tokenizer", "decoder"):
        part = getattr(tokenizer, name)
        spec[name] = None if part is None else orjson.loads(part.__getstate__())
    added = sorted(tokenizer.get_added_tokens_decoder().items())
    return spec | {"added_tokens": [{"id": n, **token.__getstate__()} for n, token in added]}


def _read(given: Input, reference: Reference) -> tuple[list[str], dict[int, int] | None]:
    """Return evenly spread lines, and how often each id occurs, unless the tokenizer fails."""
    lines: list[str] = []
    uses: dict[int, int] | None = {}
    share, credit = _SAMPLE_BYTES / max(1, given.bytes), 1.0
    for texts in given.batches:
        for document in texts.to_pylist():
            for line in io.StringIO(document, newline="\n"):
                for start in range(0, len(line), _LONGEST_LINE):
                    if credit >= 1:
                        lines.append(line[start : start + _LONGEST_LINE])
                        credit -= 1
                    credit += share
        try:
            if uses is not None:
                numbers, counts = np.unique(reference.encode(texts).ids, return_counts=True)
                for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
                    uses[number] = uses.get(number, 0) + count
        except DocumentTooLongError:
            raise
        except InputError:  # It has no unknown token, which loses_text reports.
            uses = None
    if not lines:
        raise InputError(
            "The input has no text. Give other files, or none for the built-in probes."
        )
    return lines, uses


def _with_auto_tokenizer(
    folder: Path, files: Files, tokenizer: Tokenizer, lines: list[str], given: bool
) -> tuple[list[Finding], dict[str, str]]:
    """Return the findings of config_mismatch, and the special tokens that AutoTokenizer has."""
    try:
        auto = auto_tokenizer(folder)
        _plain(auto.backend_tokenizer)
    except Exception as error:  # A class raises any type on files that do not suit it.
        own_code = ConfigFiles("", files.configs).own_code
        problem = f"needs the code in {own_code}, which is not run" if own_code else "fails on it"
        message = f"AutoTokenizer {problem}, so its ids were not compared. {config_mismatch.FIX}"
        cause = [_first_line(error, folder)]
        return [Finding.of("config_mismatch", message, cause, error=not own_code)], {}
    lines = [bare for line in lines if (bare := line.rstrip("\r\n"))] or lines
    findings = list(config_mismatch.check_auto_tokenizer(tokenizer, auto, lines, given=given))
    return findings, {role: str(token) for role, token in auto.special_tokens_map.items()}


def _first_line(error: BaseException, folder: Path) -> str:
    return str(error).strip().partition("\n")[0].replace(str(folder), "its folder")[:300]
