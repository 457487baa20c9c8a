"""Reads someone else's tokenizer files.

tokenizer.json decides the ids. `AutoTokenizer` is asked only for what that file does not say, since
for some models it rebuilds the pipeline and drops parts of it (SmolLM2 loses its digit splitting).
"""

import json
from pathlib import Path

from tokenizers import Tokenizer

from tokenmill.core.errors import InputError
from tokenmill.recipe.kinds import kind_of
from tokenmill.recipe.special_tokens import ROLES, usual_roles
from tokenmill.tokenizer.designs import Json
from tokenmill.tokenizer.found import Found
from tokenmill.tokenizer.origin import SENTENCEPIECE, Hints
from tokenmill.tokenizer.pretrained import Pretrained, auto_tokenizer
from tokenmill.tokenizer.saving import first_difference
from tokenmill.tokenizer.stored import CONFIG, DEFINITION, MERGES, VOCAB_JSON, VOCAB_TXT

_NO_LIMIT = 10**12
_NO_DESIGN = (None, "PreTrainedTokenizerFast", "PreTrainedTokenizer", "TokenizersBackend")
"""Classes that cannot build a tokenizer from its vocabulary files."""


def read_folder(folder: Path, label: str, hints: Hints) -> Found:
    for path in folder.glob("*.json"):  # Editors on Windows add a mark that JSON parsers refuse.
        path.write_bytes(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    config = _settings(folder / "special_tokens_map.json", label) | _settings(
        folder / CONFIG, label
    )
    model = _settings(folder / "config.json", label)
    named = config.get("tokenizer_class") or model.get("tokenizer_class") or model.get("model_type")
    if (folder / DEFINITION).exists() or named not in _NO_DESIGN:
        found, takes = _described(folder, label), tuple[str, ...]()
    else:
        found, takes = _bare(folder, label, hints, config)
    kind = kind_of(type(found.tokenizer.model).__name__)
    if hints.binding and hints.kind not in (None, kind):
        raise InputError(f"tokenizer {label}: is {kind}, not {hints.kind}. Remove kind.")
    for key in ("lowercase", "pattern"):
        if hints.binding and getattr(hints, key) is not None and key not in takes:
            raise InputError(
                f"tokenizer {label}: {key} does not apply, since its files settle that. Remove it."
            )
    return found


def _settings(path: Path, label: str) -> Json:
    try:
        settings = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise InputError(
            f"tokenizer {label}: its {path.name} is not a JSON object. Mend or remove it."
        )
    return settings


def _bare(folder: Path, label: str, hints: Hints, config: Json) -> tuple[Found, tuple[str, ...]]:
    """Also gives the hints that these files take."""
    from tokenmill.tokenizer.import_merges import read_vocab_and_merges
    from tokenmill.tokenizer.import_vocab_txt import read_vocab_txt

    models = [folder / name for name in SENTENCEPIECE if (folder / name).exists()]
    if models:
        from tokenmill.tokenizer.import_sentencepiece import read_sentencepiece

        return read_sentencepiece(models[0], label, config), ()
    if (folder / VOCAB_TXT).exists() and not (folder / MERGES).exists():
        return read_vocab_txt(folder, label, hints, config), ("lowercase",)
    return read_vocab_and_merges(folder, label, hints, config), ("lowercase", "pattern")


def _described(folder: Path, label: str) -> Found:
    path = folder / DEFINITION
    has_config = (folder / CONFIG).exists() or (folder / "config.json").exists()
    try:
        own = Tokenizer.from_file(str(path)) if path.exists() else None
        auto = auto_tokenizer(folder) if has_config else None
        found = Found(own or Tokenizer.from_str(auto.backend_tokenizer.to_str()))  # type: ignore[union-attr]
    except Exception as error:  # tokenizers raises no narrower type.
        cause = str(error).strip().partition("\n")[0].replace(str(folder), label)[:300]
        raise InputError(
            f"tokenizer {label}: cannot be read ({cause}). Give a {DEFINITION} that the "
            f"tokenizers library saved, a folder from save_pretrained, a {VOCAB_JSON} beside its "
            f"{MERGES}, a {VOCAB_TXT} or a SentencePiece .model."
        ) from None
    for one in (found.tokenizer, *([] if auto is None else [auto.backend_tokenizer])):
        if getattr(one.model, "dropout", None):  # It makes ids random.
            one.model.dropout = None
    size = found.tokenizer.get_vocab_size()
    if not size:
        raise InputError(f"tokenizer {label}: its vocabulary is empty. Give a trained tokenizer.")
    # A class that does not find its own files builds a vocabulary of special tokens, and goes on.
    if own is None and size <= len(found.tokenizer.get_added_tokens_decoder()) + 2:
        raise InputError(
            f"tokenizer {label}: {type(auto).__name__} finds no vocabulary in these files. "
            "Add the files that it needs, or move the vocabulary to a folder of its own."
        )
    if auto is None:
        _infer_roles(found)
    else:
        _take_settings(found, auto)
    return found


def _infer_roles(found: Found) -> None:
    added = {token.content for token in found.tokenizer.get_added_tokens_decoder().values()}
    found.roles = usual_roles(added)
    if eos := found.roles.get("eos_token"):
        found.warnings.append(f"has no {CONFIG}, so {eos} is taken as its EOS.")


def _take_settings(found: Found, auto: Pretrained) -> None:
    tokenizer = found.tokenizer
    for candidate in (tokenizer, auto.backend_tokenizer):
        candidate.no_truncation()
        candidate.no_padding()
    known = tokenizer.get_added_tokens_decoder()
    for number, token in sorted(auto.backend_tokenizer.get_added_tokens_decoder().items()):
        if number not in known or token.special != known[number].special:
            tokenizer.add_tokens([token])
    found.roles = {role: str(t) for role in ROLES if (t := auto.special_tokens_map.get(role))}
    if auto.model_max_length < _NO_LIMIT:
        found.config["model_max_length"] = auto.model_max_length
    if auto.split_special_tokens:
        found.config["split_special_tokens"] = True
    if auto.chat_template:
        found.config["chat_template"] = auto.chat_template
    if "token_type_ids" in auto.model_input_names:
        found.config["model_input_names"] = auto.model_input_names
    if (text := first_difference(tokenizer, auto)) is not None:
        found.warnings.append(
            f"AutoTokenizer and its {DEFINITION} give different ids for {text[:40]!r}. tokenmill "
            f"follows {DEFINITION}; to get the same ids, load the copy in the store."
        )
