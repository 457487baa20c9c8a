"""Reads the old and the new tokenizer, and saves the new one beside a model."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from tokenizers import Tokenizer

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.outputs import write_json
from tokenmill.engines.definition import Json, parts
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.store import Store, nearest_store
from tokenmill.store.releases import REFERENCE
from tokenmill.tokenizer.load_step import LoadStep
from tokenmill.tokenizer.origin import Origin, locate
from tokenmill.tokenizer.pretrained import Pretrained, auto_tokenizer
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stored import CONFIG, DEFINITION, ID_MAP, SKETCH
from tokenmill.tokenizer.written_folder import complete_config

# For model types such as qwen2, AutoTokenizer ignores `tokenizer_class`, and takes a class that has
# the old split pattern built in. An `auto_map` prevents that, and is itself ignored for those
# types. Unlike other workarounds it survives save_pretrained, so a trainer's checkpoints are right
# too. No such module exists: its name is the error message for trust_remote_code=True.
_KEEP_DEFINITION = {"AutoTokenizer": [None, "load_without_trust_remote_code.Tokenizer"]}


@dataclass(frozen=True)
class LoadedTokenizer:
    label: str
    folder: Path
    """Its files, as a store would hold them."""
    spec: Json
    """Its tokenizer.json."""
    ids: dict[str, int]
    added: frozenset[str]
    roles: dict[str, str]
    warnings: list[str]

    @property
    def byte_level(self) -> bool:
        steps = (*parts(self.spec["normalizer"]), *parts(self.spec["pre_tokenizer"]))
        return any(step["type"] == "ByteLevel" for step in steps)


def read_tokenizer(
    tokenizer: TokenizerResult | str | os.PathLike[str],
    folder: Path,
    scratch: Store,
    releases: Store | None,
) -> LoadedTokenizer:
    """Load a TOKENIZER as the other commands do, into a new folder."""
    if isinstance(tokenizer, TokenizerResult):
        label, origin = tokenizer.details.stored.label, _origin_of(tokenizer)
    else:
        label = os.fspath(tokenizer)
        if REFERENCE.fullmatch(label) and not os.path.lexists(label):
            releases = releases or nearest_store(None, label)
        origin = locate(label, Path.cwd(), scratch, releases)
    folder.mkdir()
    scratch.prepare()
    outcome = LoadStep(origin, label).write(scratch, folder)
    return LoadedTokenizer(
        label,
        folder,
        orjson.loads((folder / DEFINITION).read_bytes()),
        Tokenizer.from_file(str(folder / DEFINITION)).get_vocab(),
        frozenset(outcome.statistics["added"]),
        outcome.statistics["roles"],
        [f"{label}: {warning}" for warning in outcome.notes["warnings"]],
    )


def _origin_of(tokenizer: TokenizerResult) -> Origin:
    store = tokenizer.provenance.store
    if (artifact := store.artifact(tokenizer.version)) is None:
        raise InputError(f"{tokenizer.path}: is gone or damaged. Call train_tokenizer again.")
    digests = {name: file.sha256 for name, file in artifact.files.items()}
    return Origin(digests, stored=dict(artifact.files), release_store=store)


def write_tokenizer(tokenizer: LoadedTokenizer, folder: Path) -> list[str]:
    """Save it beside the model's config.json, check what AutoTokenizer loads, and return warnings.

    The id map is left out: from here on, this is the model's own tokenizer.
    """
    shutil.copytree(
        tokenizer.folder, folder, ignore=shutil.ignore_patterns(SKETCH, ID_MAP), dirs_exist_ok=True
    )
    complete_config(folder)
    expected = _behaviour(auto_tokenizer(tokenizer.folder))

    def loads_unchanged() -> bool:
        try:
            return _behaviour(auto_tokenizer(folder)) == expected
        except Exception:  # The model's class may fail on another kind of vocabulary, in any way.
            return False

    if loads_unchanged():
        return []
    config = json.loads((folder / CONFIG).read_bytes())
    write_json(folder / CONFIG, config | {"auto_map": _KEEP_DEFINITION})
    if not loads_unchanged():
        raise TokenmillError(
            f"{tokenizer.label}: gives other ids when AutoTokenizer loads it beside this model, so "
            "nothing was written. Install the version of transformers that tokenmill requires."
        )
    return [
        f"For this type of model, AutoTokenizer would ignore parts of {DEFINITION}. An auto_map in "
        f"{CONFIG} prevents that. It names no code, so load the tokenizer without "
        "trust_remote_code=True."
    ]


def _behaviour(tokenizer: Pretrained) -> list[object]:
    """Return all that decides its ids, and what it does with some hard texts."""
    backend = tokenizer.backend_tokenizer
    spec = orjson.loads(backend.to_str())
    steps = [spec["model"], *parts(spec["normalizer"]), *parts(spec["pre_tokenizer"])]
    found: list[object] = [tokenizer.get_vocab(), *map(_settings, steps)]
    for text in HARD_TEXTS:
        try:
            ids = backend.encode(text).ids
        except Exception:  # A model with no unknown token fails on new characters, with this type.
            ids = []
        found += [ids, backend.decode(ids, skip_special_tokens=False)]
    return found


def _settings(step: Json) -> dict[str, Any]:
    return {key: value for key, value in step.items() if value and key != "trim_offsets"}
