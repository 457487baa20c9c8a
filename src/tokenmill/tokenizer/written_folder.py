"""What makes a folder that we write a tokenizer into load as that tokenizer."""

import json
import shutil
import tempfile
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.tokenizer.stored import (
    ADDED_TOKENS,
    CHAT_TEMPLATE,
    CHAT_TEMPLATES,
    CONFIG,
    DEFAULT_INPUT_NAMES,
    DEFINITION,
    MODEL_CONFIG,
    SPECIAL_TOKENS_MAP,
)

READ_BY_TRANSFORMERS = (SPECIAL_TOKENS_MAP, ADDED_TOKENS, CHAT_TEMPLATE, "tekken.json")
"""tokenmill writes none of these, so they are someone else's, and it does not delete them."""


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
    """Whether AutoTokenizer would use the model's class, which puts its own pipeline in."""
    from tokenizers import Tokenizer, models

    from tokenmill.tokenizer.plain_config import GENERIC_CLASS
    from tokenmill.tokenizer.pretrained import auto_tokenizer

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
