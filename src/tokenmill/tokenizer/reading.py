"""Reads someone else's tokenizer files.

tokenizer.json decides the ids. `AutoTokenizer` is asked only for what that file does not say, since
for some models it rebuilds the pipeline and drops parts of it (SmolLM2 loses its digit splitting).
"""

from dataclasses import dataclass, field
from pathlib import Path

from tokenizers import Tokenizer

from tokenmill.errors import InputError
from tokenmill.tokenizer.pretrained import Pretrained, auto_tokenizer
from tokenmill.tokenizer.saving import first_difference
from tokenmill.tokenizer.stored import CONFIG, DEFINITION

_USUAL_TOKENS = {
    "bos_token": ("<s>", "<bos>", "<|begin_of_text|>"),
    "eos_token": ("<|endoftext|>", "</s>", "<eos>", "<|end_of_text|>"),
    "unk_token": ("<unk>", "[UNK]"),
    "sep_token": ("[SEP]",),
    "pad_token": ("<pad>", "[PAD]"),
    "cls_token": ("[CLS]",),
    "mask_token": ("<mask>", "[MASK]"),
}
_NO_LIMIT = 10**12


@dataclass
class Found:
    tokenizer: Tokenizer
    roles: dict[str, str] = field(default_factory=dict)
    config: dict[str, object] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def read_folder(folder: Path, label: str) -> Found:
    for path in folder.glob("*.json"):  # Editors on Windows add a mark that JSON parsers refuse.
        path.write_bytes(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    has_config = (folder / CONFIG).exists() or (folder / "config.json").exists()
    try:
        own = _definition(folder)
        auto = auto_tokenizer(folder) if has_config or own is None else None
        found = Found(own or Tokenizer.from_str(auto.backend_tokenizer.to_str()))  # type: ignore[union-attr]
    except Exception as error:  # tokenizers raises no narrower type.
        cause = str(error).strip().partition("\n")[0].replace(str(folder), label)[:300]
        raise InputError(
            f"tokenizer {label}: cannot be read ({cause}). Give a {DEFINITION} that the "
            "tokenizers library saved, or a folder from save_pretrained."
        ) from None
    if not found.tokenizer.get_vocab_size():
        raise InputError(f"tokenizer {label}: its vocabulary is empty. Give a trained tokenizer.")
    if auto is None:
        _infer_roles(found)
    else:
        _take_settings(found, auto)
    return found


def _definition(folder: Path) -> Tokenizer | None:
    path = folder / DEFINITION
    return Tokenizer.from_file(str(path)) if path.exists() else None


def _infer_roles(found: Found) -> None:
    added = {token.content for token in found.tokenizer.get_added_tokens_decoder().values()}
    for role, usual in _USUAL_TOKENS.items():
        if len(candidates := added.intersection(usual)) == 1:
            found.roles[role] = candidates.pop()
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
    found.roles = {
        role: str(t) for role in _USUAL_TOKENS if (t := auto.special_tokens_map.get(role))
    }
    if auto.model_max_length < _NO_LIMIT:
        found.config["model_max_length"] = auto.model_max_length
    if auto.chat_template:
        found.config["chat_template"] = auto.chat_template
    if "token_type_ids" in auto.model_input_names:
        found.config["model_input_names"] = auto.model_input_names
    if (text := first_difference(tokenizer, auto)) is not None:
        found.warnings.append(
            f"AutoTokenizer and its {DEFINITION} give different ids for {text[:40]!r}. tokenmill "
            f"follows {DEFINITION}; to get the same ids, load the copy in the store."
        )
