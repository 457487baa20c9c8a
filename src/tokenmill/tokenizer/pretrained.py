"""Tokenizers as transformers objects."""

import logging
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tokenmill.store import nearest_store
from tokenmill.store.location import Location, store_at
from tokenmill.store.releases import REFERENCE, open_release

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

Pretrained: TypeAlias = "PreTrainedTokenizerFast"


def load_tokenizer(tokenizer: str | os.PathLike[str], store: Location | None = None) -> Pretrained:
    """A transformers tokenizer, from a release such as `hi-en@3`, a Hub id, a folder or a file.

    It gives the ids that tokenmill gives, once called with `add_special_tokens=False` and
    `split_special_tokens=True`. `store` is where releases are looked up.
    """
    from tokenmill.tokenizer.load_step import LoadStep
    from tokenmill.tokenizer.origin import locate

    reference = os.fspath(tokenizer)
    if REFERENCE.fullmatch(reference) and not Path(reference).exists():
        found = nearest_store(store, reference)
        return auto_tokenizer(found.folder(open_release(found, reference).parts["tokenizer"]))
    with tempfile.TemporaryDirectory() as folder:
        scratch = store_at(Path(folder, "store"))
        (out := Path(folder, "tokenizer")).mkdir()
        LoadStep(locate(reference, Path.cwd(), scratch), reference).write(scratch, out)
        return auto_tokenizer(out)


def auto_tokenizer(folder: Path) -> Pretrained:
    tokenizer: Pretrained = auto_class().from_pretrained(
        folder, local_files_only=True, trust_remote_code=False
    )
    return tokenizer


def auto_class() -> Any:
    # On import, transformers announces that PyTorch is missing, which a tokenizer does not need.
    logger = logging.getLogger("transformers")
    logger.addFilter(_not_about_torch)
    try:
        from transformers import AutoTokenizer
    finally:
        logger.removeFilter(_not_about_torch)
    return AutoTokenizer


def _not_about_torch(record: logging.LogRecord) -> bool:
    return "PyTorch was not found" not in record.getMessage()
