"""Reads a folder of tokenizer files, in any supported format.

tokenizer.json decides the ids. `AutoTokenizer` is used only for what that file does not hold, since
for some models it rebuilds the pipeline and drops parts of it (SmolLM2 loses its digit splitting).
"""

import json
from pathlib import Path

from tokenizers import Tokenizer

from tokenmill.core.errors import InputError
from tokenmill.recipe.special_tokens import ROLES, usual_roles
from tokenmill.tokenizer.importers import ImportedTokenizer
from tokenmill.tokenizer.origin import SENTENCEPIECE, Hints
from tokenmill.tokenizer.pipeline import Json
from tokenmill.tokenizer.pretrained import (
    KIND_KEY,
    Pretrained,
    auto_tokenizer,
    first_difference,
    kind_name,
)
from tokenmill.tokenizer.stored import CONFIG, DEFINITION, MERGES, VOCAB_JSON, VOCAB_TXT

_NO_LIMIT = 10**12
_GENERIC_CLASSES = (None, "PreTrainedTokenizerFast", "PreTrainedTokenizer", "TokenizersBackend")
"""Classes that cannot build a tokenizer from its vocabulary files."""


def read_folder(folder: Path, label: str, hints: Hints) -> ImportedTokenizer:
    """Return the tokenizer in the folder. `label` names it in error messages."""
    for path in folder.glob("*.json"):  # Editors on Windows add a BOM that JSON parsers refuse.
        path.write_bytes(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    config = _read_json(folder / "special_tokens_map.json", label) | _read_json(
        folder / CONFIG, label
    )
    model = _read_json(folder / "config.json", label)
    class_name = (
        config.get("tokenizer_class") or model.get("tokenizer_class") or model.get("model_type")
    )
    if (folder / DEFINITION).exists() or class_name not in _GENERIC_CLASSES:
        imported, usable_hints = _read_with_pipeline(folder, label), tuple[str, ...]()
    else:
        imported, usable_hints = _read_bare_vocabulary(folder, label, hints, config)
    if KIND_KEY in config:
        imported.config[KIND_KEY] = config[KIND_KEY]
    kind = kind_name(imported.tokenizer, imported.config)
    if hints.binding and hints.kind not in (None, kind):
        raise InputError(f"tokenizer {label}: is {kind}, not {hints.kind}. Remove kind.")
    for key in ("lowercase", "pattern"):
        if hints.binding and getattr(hints, key) is not None and key not in usable_hints:
            raise InputError(
                f"tokenizer {label}: {key} does not apply, since its files define that. Remove it."
            )
    return imported


def _read_json(path: Path, label: str) -> Json:
    try:
        settings = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise InputError(
            f"tokenizer {label}: its {path.name} is not a JSON object. Fix or remove it."
        )
    return settings


def _read_bare_vocabulary(
    folder: Path, label: str, hints: Hints, config: Json
) -> tuple[ImportedTokenizer, tuple[str, ...]]:
    """Return the tokenizer, and the names of the hints that apply to its format."""
    from tokenmill.tokenizer.importers.vocab_and_merges import read_vocab_and_merges
    from tokenmill.tokenizer.importers.vocab_txt import read_vocab_txt

    models = [folder / name for name in SENTENCEPIECE if (folder / name).exists()]
    if models:
        from tokenmill.tokenizer.importers.sentencepiece import read_sentencepiece

        return read_sentencepiece(models[0], label, config), ()
    if (folder / VOCAB_TXT).exists() and not (folder / MERGES).exists():
        return read_vocab_txt(folder, label, hints, config), ("lowercase",)
    return read_vocab_and_merges(folder, label, hints, config), ("lowercase", "pattern")


def _read_with_pipeline(folder: Path, label: str) -> ImportedTokenizer:
    """Read a tokenizer whose pipeline is defined by tokenizer.json or by a transformers class."""
    path = folder / DEFINITION
    has_config = (folder / CONFIG).exists() or (folder / "config.json").exists()
    try:
        from_file = Tokenizer.from_file(str(path)) if path.exists() else None
        auto = auto_tokenizer(folder) if has_config else None
        tokenizer = from_file or Tokenizer.from_str(auto.backend_tokenizer.to_str())  # type: ignore[union-attr]
        imported = ImportedTokenizer(tokenizer)
    except Exception as error:  # tokenizers raises no narrower type.
        cause = str(error).strip().partition("\n")[0].replace(str(folder), label)[:300]
        raise InputError(
            f"tokenizer {label}: cannot be read ({cause}). Give a {DEFINITION} that the "
            f"tokenizers library saved, a folder from save_pretrained, a {VOCAB_JSON} beside its "
            f"{MERGES}, a {VOCAB_TXT} or a SentencePiece .model."
        ) from None
    for candidate in (imported.tokenizer, *([] if auto is None else [auto.backend_tokenizer])):
        if getattr(candidate.model, "dropout", None):  # It makes ids random.
            candidate.model.dropout = None
    size = imported.tokenizer.get_vocab_size()
    if not size:
        raise InputError(f"tokenizer {label}: its vocabulary is empty. Give a trained tokenizer.")
    # A class that does not find its own files builds a vocabulary of special tokens, silently.
    if from_file is None and size <= len(imported.tokenizer.get_added_tokens_decoder()) + 2:
        raise InputError(
            f"tokenizer {label}: {type(auto).__name__} finds no vocabulary in these files. "
            "Add the files that it needs, or move the vocabulary to a folder of its own."
        )
    if auto is None:
        _infer_roles(imported)
    else:
        _copy_settings(imported, auto)
    return imported


def _infer_roles(imported: ImportedTokenizer) -> None:
    added = {token.content for token in imported.tokenizer.get_added_tokens_decoder().values()}
    imported.roles = usual_roles(added)
    if eos := imported.roles.get("eos_token"):
        imported.warnings.append(f"has no {CONFIG}, so {eos} is taken as its EOS.")


def _copy_settings(imported: ImportedTokenizer, auto: Pretrained) -> None:
    tokenizer = imported.tokenizer
    for candidate in (tokenizer, auto.backend_tokenizer):
        candidate.no_truncation()
        candidate.no_padding()
    known = tokenizer.get_added_tokens_decoder()
    for number, token in sorted(auto.backend_tokenizer.get_added_tokens_decoder().items()):
        if number not in known or token.special != known[number].special:
            tokenizer.add_tokens([token])
    imported.roles = {role: str(t) for role in ROLES if (t := auto.special_tokens_map.get(role))}
    if auto.model_max_length < _NO_LIMIT:
        imported.config["model_max_length"] = auto.model_max_length
    if auto.split_special_tokens:
        imported.config["split_special_tokens"] = True
    if auto.chat_template:
        imported.config["chat_template"] = auto.chat_template
    if "token_type_ids" in auto.model_input_names:
        imported.config["model_input_names"] = auto.model_input_names
    if (text := first_difference(tokenizer, auto)) is not None:
        imported.warnings.append(
            f"AutoTokenizer and its {DEFINITION} give different ids for {text[:40]!r}. tokenmill "
            f"follows {DEFINITION}; to get the same ids, load the copy in the store."
        )
