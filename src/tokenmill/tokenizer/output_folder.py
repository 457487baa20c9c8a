"""A tokenizer in a folder outside the store.

The folder must load as that tokenizer, whatever else it holds. The store remembers the hash of its
tokenizer.json, and so recognizes the tokenizer when it is loaded or replaced later.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.output_folder import OutputFolder
from tokenmill.core.outputs import write_json
from tokenmill.store import Store, StoredFile
from tokenmill.store.location import DEFAULT_NAME, store_at
from tokenmill.store.records import FORMAT
from tokenmill.store.releases import numbers, read_release
from tokenmill.tokenizer.stored import (
    ADDED_TOKENS,
    CHAT_TEMPLATE,
    CHAT_TEMPLATES,
    CONFIG,
    DEFAULT_INPUT_NAMES,
    DEFINITION,
    ID_MAP,
    MERGES,
    MODEL_CONFIG,
    RANK_SETTINGS,
    RANKS,
    SKETCH,
    SPECIAL_TOKENS_MAP,
    TEKKEN,
    VOCAB_JSON,
    VOCAB_TXT,
    StoredTokenizer,
)

if TYPE_CHECKING:
    from tokenmill.tokenizer.result import TokenizerResult

CARD, DESCRIPTION = "README.md", "tokenmill.json"
READ_BY_TRANSFORMERS = (SPECIAL_TOKENS_MAP, ADDED_TOKENS, CHAT_TEMPLATE, TEKKEN)
"""Files that change what transformers loads. tokenmill neither writes nor deletes them."""
_OTHER_FORMATS = (VOCAB_JSON, MERGES, VOCAB_TXT, RANKS, RANK_SETTINGS, ID_MAP)
_ALTERNATIVE_CARD = "MODEL_CARD.md"


def check_target(folder: Path) -> None:
    """Refuse a folder with another tokenizer, whose files would be lost or mix with ours."""
    output = OutputFolder(folder, "tokenizer")
    output.check([DEFINITION, CONFIG, DESCRIPTION, _card_name(output), *_OTHER_FORMATS])
    refuse_stale_files(folder)


def copy_tokenizer(
    store: Store, tokenizer: StoredTokenizer, result: "TokenizerResult", folder: Path
) -> None:
    """Write the tokenizer, its model card and tokenmill.json into the folder."""
    artifact = store.artifact(result.card_version)
    if artifact is None:
        raise StoreError(f"{result.path}: damaged. Run again to rebuild it.")
    eod = tokenizer.roles.get("eos_token") or tokenizer.roles.get("sep_token")
    description = {
        "format": FORMAT,
        "tokenizer": {"version": tokenizer.version, "sha256": tokenizer.definition.sha256},
        "vocab_size": tokenizer.vocab_size,
        "eod_token": eod,
        "eod_id": tokenizer.added[eod] if eod else None,
        "dtype": tokenizer.dtype,
        "settings": result.settings,
    }
    known_versions(store, tokenizer.definition.sha256, written=tokenizer.version)
    with (output := OutputFolder(folder, "tokenizer")).replacing() as draft:
        for name in artifact.files.keys() - {CARD, SKETCH}:
            store.copy(artifact.files[name], draft / name)
        (draft / _card_name(output)).write_bytes(without_sketch(store.read(artifact.files[CARD])))
        write_json(draft / DESCRIPTION, description)


def without_sketch(card: bytes) -> bytes:
    """Return a stored card without the sketch in its list of files, for use outside the store."""
    return card.replace(f", `{SKETCH}`".encode(), b"")


def _card_name(output: OutputFolder) -> str:
    """Return the card's file name, which is README.md unless the user has such a file."""
    is_taken = (output.path / CARD).exists() and CARD not in output.written().files
    return _ALTERNATIVE_CARD if is_taken else CARD


def refuse_stale_files(folder: Path) -> None:
    """Raise InputError if the folder has files that would change a tokenizer written into it."""
    stale = [name for name in READ_BY_TRANSFORMERS if (folder / name).exists()]
    stale += [
        f"{CHAT_TEMPLATES}/{p.name}" for p in sorted(folder.glob(f"{CHAT_TEMPLATES}/*.jinja"))
    ]
    if (folder / MODEL_CONFIG).exists() and _replaces_the_class(folder / MODEL_CONFIG):
        stale.append(MODEL_CONFIG)
    if stale:
        raise InputError(
            f"{folder}: holds {', '.join(stale)}, with which AutoTokenizer would load another "
            "tokenizer than the one that is written here. Choose another folder, or move "
            f"{'that file' if len(stale) == 1 else 'those files'} away."
        )


def _replaces_the_class(model_config: Path) -> bool:
    """Return whether this config.json makes AutoTokenizer use the model's own tokenizer class."""
    from tokenizers import Tokenizer, models

    from tokenmill.tokenizer.load.pretrained import auto_tokenizer
    from tokenmill.tokenizer.load.transformers_classes import GENERIC_CLASS

    with tempfile.TemporaryDirectory(prefix="tokenmill-") as name:
        folder = Path(name)
        Tokenizer(models.BPE({"a": 0}, [])).save(str(folder / DEFINITION))
        (folder / CONFIG).write_text(json.dumps({"tokenizer_class": GENERIC_CLASS}))
        generic = type(auto_tokenizer(folder))
        try:
            shutil.copyfile(model_config, folder / MODEL_CONFIG)
            return type(auto_tokenizer(folder)) is not generic
        except Exception:  # Whatever the type, the real folder would not load either.
            return True


def complete_config(folder: Path) -> None:
    """Add to the folder's config the defaults of transformers 5 that transformers 4 lacks.

    They are not in a tokenizer's own artifact, whose version must stay what it was released as.
    """
    config = json.loads((folder / CONFIG).read_bytes())
    # Without it, transformers 4 returns token_type_ids, which `generate` refuses.
    config.setdefault("model_input_names", DEFAULT_INPUT_NAMES)
    (folder / CONFIG).write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def known_versions(store: Store, sha256: str, written: str | None = None) -> list[str]:
    """Return the versions under which the store has released this tokenizer, or written it out.

    `written` is a version that is being written out, and is remembered from now on.
    """
    memo = store.read_memo(topic := ["tokenizer", sha256])
    versions, seen = [*memo.get("versions", ()), *filter(None, [written])], memo.get("seen", {})
    newest = {}
    for name in store.backend.children("releases"):
        existing = numbers(store, name)
        newest[name] = max(existing, default=0)
        unseen = (read_release(store, name, n) for n in existing if n > seen.get(name, 0))
        versions += [r.parts["tokenizer"] for r in unseen if r and r.meaning == sha256]
    versions = list(dict.fromkeys(versions))
    if (versions, newest) != (memo.get("versions", []), seen):
        store.write_memo(topic, {"versions": versions, "seen": newest})
    return versions


def find_sketch(store: Store, sha256: str, near: Path) -> tuple[Store, StoredFile] | None:
    """Return the hashes of a tokenizer's training lines, with the store that has them.

    For a command's temporary store, those above `near` and above the working folder are searched.
    """
    stores = [store]
    if store.is_temporary:
        folders = dict.fromkeys([*near.absolute().parents, Path.cwd(), *Path.cwd().parents])
        stores = [store_at(f / DEFAULT_NAME) for f in folders if (f / DEFAULT_NAME).is_dir()]
    for candidate in stores:
        for version in known_versions(candidate, sha256):
            if (artifact := candidate.artifact(version)) and SKETCH in artifact.files:
                return candidate, artifact.files[SKETCH]
    return None


def check_same_ids(store: Store, output: OutputFolder, sha256: str) -> None:
    """Raise InputError if writing would change the ids in an output that another store wrote.

    Only the store that made the old tokenizer may replace it, since no other store can keep that
    tokenizer or report the change.
    """
    written = output.written()
    definition = written.files.get(f"tokenizer/{DEFINITION}")
    old = definition.digest if definition else written.notes.get("tokenizer")
    if old in (None, sha256) or not any((output.path / name).exists() for name in written.files):
        return
    if definition and (weights := output.weights()):
        raise InputError(
            f"{output.path}: holds a model's weights ({weights[0]}), which need the tokenizer "
            "that lies beside them, and this is another one. Choose another folder."
        )
    if not known_versions(store, old):
        place = output.path if definition or output.name == "shards" else output.path / output.name
        load = f"`load: {place / 'tokenizer'}`" if definition else "`load`"
        raise InputError(
            f"{place}: was written from another store than {store}, with another tokenizer, so "
            "its ids would change under a trainer. Give that store with --store, or keep its "
            f"tokenizer with {load} as the recipe's tokenizer. To start anew, choose another "
            "place or delete what is there."
        )
