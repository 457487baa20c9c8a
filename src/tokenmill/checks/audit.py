"""The audit, which finds the faults of a tokenizer: `tokenmill audit`, and the report's section.

Its checks are in `audit_files` and `audit_encoding`.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenmill.checks.findings import Audit, AuditResult, Finding
from tokenmill.checks.sample import NO_TEXT
from tokenmill.checks.step import CheckStep
from tokenmill.core.digests import digest_of_file
from tokenmill.core.errors import InputError
from tokenmill.corpus.shards import Shard
from tokenmill.corpus.sources import SourceReader, download, naming_long_documents
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext
from tokenmill.io.locations import locate_sources
from tokenmill.recipe import Recipe
from tokenmill.store import Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokenizer.load import hub
from tokenmill.tokenizer.load.origin import Hints, Origin
from tokenmill.tokenizer.stage import load_steps
from tokenmill.tokenizer.stored import (
    CONFIG,
    DEFINITION,
    GENERATION_CONFIG,
    MODEL_CONFIG,
    VOCAB_JSON,
    StoredTokenizer,
)

if TYPE_CHECKING:
    from tokenizers import Tokenizer


def audit_tokenizer(run: Run, recipe: Recipe) -> AuditResult:
    """Audit `tokenizer.load` on `evaluate.sets`, or on the built-in probes if there are none."""
    [load] = load_steps(run, recipe.tokenizer)
    sources = locate_sources(run, recipe.evaluate.sets if recipe.evaluate else [])
    ingested = SourceReader(run, sources).read(download(run, sources))
    shards = tuple(source.shards for source in ingested if source.shards)
    if sources and not shards:
        raise InputError(NO_TEXT)
    with naming_long_documents(run.store, ingested):
        [audit] = run.build([AuditStep(load.origin, load.label, load.hints, shards)])
    run.warn(*(f"{load.label}: {warning}" for warning in load.origin.warnings))
    summary = run.runner.log.summary()
    inputs = [source.label for source in ingested if source.shards]
    return AuditResult(**summary, findings=audit.findings, tokenizer=load.label, inputs=inputs)


def audit_each(
    run: Run, tokenizers: Sequence[StoredTokenizer], samples: tuple[StoredFile, ...]
) -> list[Audit]:
    """Return an audit of each tokenizer on the sampled lines of each set, for a report.

    It is of the original files. If those cannot be read, as when the Hub is down, it is of the
    copy in the store.
    """
    copies = [AuditStep(tokenizer, tokenizer.label, samples=samples) for tokenizer in tokenizers]
    steps = [
        replace(copy, source=files[0], hints=files[1]) if (files := tokenizer.loaded_from) else copy
        for tokenizer, copy in zip(tokenizers, copies, strict=True)
    ]
    audits: list[Audit | Exception] = [Audit(findings=[]) for _ in steps]
    with run.optional():
        audits = run.try_each(steps)
    return [
        run.build([copy])[0] if isinstance(audit, Exception) else audit
        for audit, copy in zip(audits, copies, strict=True)
    ]


@dataclass(frozen=True)
class AuditStep(CheckStep[Audit]):
    """Audits one tokenizer on the shards or the samples, or else on the built-in probes."""

    kind = "audit"
    code_version = 2
    file_name = "audit.json"

    source: Origin | StoredTokenizer
    """The user's own files, or a tokenizer that tokenmill saved."""
    title: str
    hints: Hints = field(default_factory=Hints)
    shards: tuple[tuple[Shard, ...], ...] = ()
    """The shards of each input."""
    samples: tuple[StoredFile, ...] = ()
    """The sampled lines of each set of a report."""

    def settings(self) -> Record:
        hints = asdict(self.hints)
        return {
            name: value for name, value in hints.items() if name != "binding" and value is not None
        }

    def inputs(self) -> object:
        source = self.source
        text = {
            "shards": [[shard.content for shard in shards] for shards in self.shards],
            "samples": [sample.sha256 for sample in self.samples],
        }
        if isinstance(source, StoredTokenizer):
            return {"saved": [source.definition.sha256, source.config.sha256], **text}
        path = _generation_config(source)
        generation = source.commit.sha if source.commit else path and digest_of_file(path)
        return {"files": source.digests, "generation_config": generation, **text}

    def measure(self, context: BuildContext) -> str:
        with context.store.backend.scratch() as folder:
            self._copy_files(context.store, folder)
            for path in folder.glob("*.json"):
                path.write_bytes(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
            findings = list(self._findings(context, folder))
        findings.sort(key=lambda finding: (finding.severity != "error", not finding.matters))
        return Audit(findings=findings).model_dump_json()

    def parse(self, record: Any) -> Audit:
        return Audit(**record)

    def statistics(self, found: Audit) -> Record:
        return {"findings": len(found.findings), "errors": found.errors}

    def _findings(self, context: BuildContext, folder: Path) -> Iterator[Finding]:
        """Run every check on a scratch copy of the tokenizer's files."""
        from tokenmill.checks import audit_encoding, audit_files

        files = audit_files.TokenizerFiles.read(folder)
        try:
            tokenizer, roles = _load(folder, self.title, self.hints)
        except _CannotLoadError as error:
            tokenizer, roles = None, {}
            fix = "It cannot be loaded, so only its ids were checked. Fix it, or get a new copy."
            yield Finding.of("cannot_load", fix, [str(error)], error=True)
        if tokenizer and files.unreadable:
            fix = "Some of its files are not JSON objects. Fix them, or get a complete copy."
            yield Finding.of("cannot_load", fix, files.unreadable, error=True)
        ids = tokenizer.get_vocab() if tokenizer else dict(files.added) | dict(files.entries)
        faults = [*audit_files.check_holes(files, ids), *audit_files.check_duplicates(files, ids)]
        yield from faults
        if tokenizer:
            is_taken_as_it_is = not faults and _has_plain_config(folder, files.configs, tokenizer)
            lines = audit_encoding.LineSample.read(context.store, self.shards, self.samples)
            shards = [shard for own in self.shards for shard in own]
            yield from audit_encoding.check_encoding(
                tokenizer, files, ids, context, shards, lines=lines, has_sound_ids=not faults
            )
            if (
                isinstance(self.source, Origin)  # tokenmill's own files were compared when saved.
                and files.spec
                and not is_taken_as_it_is
                and any((folder / name).exists() for name in (CONFIG, MODEL_CONFIG))
                and not audit_files.undefined_in_template(files)  # The library would panic.
            ):
                found, roles = audit_encoding.check_auto_tokenizer(folder, files, tokenizer, lines)
                yield from found
        if ids:
            yield from audit_files.check_special_ids(files, ids, roles)

    def _copy_files(self, store: Store, folder: Path) -> None:
        source = self.source
        if isinstance(source, StoredTokenizer):
            (folder / DEFINITION).write_bytes(store.read(source.definition))
            (folder / CONFIG).write_bytes(store.read(source.config))
            return
        source.copy_to(folder)
        path = _generation_config(source)
        if commit := source.commit:
            with suppress(hub.NotOnHubError):  # Offline, the files in the Hub's cache must do.
                if GENERATION_CONFIG in hub.resolve(commit.repo, commit.sha)[1]:
                    path = commit.download(GENERATION_CONFIG)
        if path:
            shutil.copyfile(path, folder / GENERATION_CONFIG)


def _generation_config(origin: Origin) -> Path | None:
    """Return the generation_config.json on disk, which is not among the files that are loaded."""
    beside = (p.with_name(GENERATION_CONFIG) for n, p in origin.paths.items() if p.name == n)
    return next((path for path in beside if path.is_file()), None)


def _has_plain_config(folder: Path, configs: dict[str, Record], tokenizer: "Tokenizer") -> bool:
    """Return whether AutoTokenizer, which is slow to import, takes tokenizer.json as it is."""
    from tokenmill.tokenizer.load.transformers_classes import PLAIN_FILES, is_plain

    others = {path.name for path in folder.iterdir()} - {*PLAIN_FILES, GENERATION_CONFIG}
    return not others and is_plain(configs[CONFIG], tokenizer)


class _CannotLoadError(Exception):
    """The tokenizer's files are at fault. The message holds no path, since it is cached."""


def _load(folder: Path, label: str, hints: Hints) -> tuple["Tokenizer", dict[str, str]]:
    """Return the tokenizer, and the special tokens that its format implies.

    Raises InputError if the flags are at fault, or a bare vocabulary file may need one.
    """
    from tokenizers import Tokenizer

    from tokenmill.checks.audit_files import first_line
    from tokenmill.tokenizer.load.folder import read_folder

    has_hints, has_definition = (
        hints != Hints(binding=hints.binding),
        (folder / DEFINITION).exists(),
    )
    if has_hints or not has_definition:  # Beside a tokenizer.json, this only checks the hints.
        with tempfile.TemporaryDirectory(prefix="tokenmill-") as name:
            copy = shutil.copytree(folder, Path(name, "tokenizer"))  # Reading rewrites the files.
            try:
                imported = read_folder(copy, label, hints)
            except InputError as error:
                if has_hints or not (folder / VOCAB_JSON).exists():
                    raise
                raise _CannotLoadError(str(error).removeprefix(f"tokenizer {label}: ")) from None
        if not has_definition:
            return imported.tokenizer, imported.roles
    try:
        tokenizer = Tokenizer.from_file(str(folder / DEFINITION))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # tokenizers raises Exception, or panics.
        raise _CannotLoadError(f"{DEFINITION}: {first_line(error, folder)}") from None
    if not tokenizer.get_vocab_size():
        raise _CannotLoadError(f"{DEFINITION}: its vocabulary is empty")
    return tokenizer, {}
