"""Writes a tokenizer's folder, and proves that `AutoTokenizer` reads it back the same."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from tokenmill.core.errors import TokenmillError
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.recipe.kinds import kind_of
from tokenmill.store.records import Record
from tokenmill.tokenizer.pretrained import Pretrained, auto_class, auto_tokenizer
from tokenmill.tokenizer.stored import CONFIG, DEFINITION

CLASS_SETTINGS: dict[str, dict[str, object]] = {
    "wordpiece": {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]},
    # Otherwise a<pad>b would be three tokens to transformers, and one word to Vocab.
    "word": {"split_special_tokens": True},
}
"""What tokenizer_config.json says beside the roles, by kind."""


@contextmanager
def getting_ready() -> Iterator[None]:
    """Imports transformers for `save` meanwhile, which takes as long as most training does."""

    def ready() -> None:
        with suppress(Exception):  # `save` meets the same fault, and reports it.
            auto_class()

    thread = threading.Thread(target=ready)
    thread.start()
    try:
        yield
    finally:
        thread.join()


def save(
    tokenizer: Tokenizer, folder: Path, roles: Mapping[str, str], config: Mapping[str, object]
) -> Record:
    """Write the files, and give the facts that `StoredTokenizer` is made from."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # transformers adds each role's token on loading. Doing it here keeps the file the whole truth.
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    missing = dict.fromkeys(token for token in roles.values() if token not in added)
    tokenizer.add_special_tokens([AddedToken(t, special=True, normalized=False) for t in missing])
    tokenizer.save(definition := str(folder / DEFINITION))
    settings = {
        # A model's own class would rebuild the pipeline, and put its own split pattern back.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        **config,
        **roles,
    }
    (folder / CONFIG).write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n")

    reloaded = auto_tokenizer(folder)
    vocabulary = reloaded.get_vocab()

    def agrees(ours: Tokenizer) -> bool:
        return ours.get_vocab() == vocabulary and first_difference(ours, reloaded) is None

    # The file decides, but reading it once more is slow, and seldom tells anything new.
    if not (agrees(saved := tokenizer) or agrees(saved := Tokenizer.from_file(definition))):
        raise TokenmillError(
            "The saved tokenizer gives other ids when AutoTokenizer loads it, so it was not kept. "
            "Install the versions of transformers and tokenizers that tokenmill asks for."
        )
    return {
        "kind": kind_of(type(saved.model).__name__),
        "vocab_size": len(vocabulary),
        "largest_id": max(vocabulary.values()),
        "roles": dict(sorted(roles.items())),
        "added": {t.content: i for i, t in sorted(saved.get_added_tokens_decoder().items())},
    }


def first_difference(tokenizer: Tokenizer, other: Pretrained) -> str | None:
    """A text on which the two give different ids."""
    tokenizer.encode_special_tokens = other.backend_tokenizer.encode_special_tokens
    for text in HARD_TEXTS:
        if _ids(tokenizer, text) != _ids(other.backend_tokenizer, text):
            return text
    return None


def _ids(tokenizer: Tokenizer, text: str) -> Sequence[int] | None:
    try:
        ids: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
    except Exception:  # A model with no unknown token fails on new characters, with this type.
        return None
    return ids
