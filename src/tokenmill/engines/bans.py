"""Records in the store that a fast engine differed from the reference on a tokenizer."""

from tokenmill.store import Store

REFERENCE = "reference"


def ban(store: Store, engine: str, tokenizer_sha256: str, reason: str) -> None:
    """Stop using this engine for this tokenizer in this store."""
    store.write_record(_name(engine, tokenizer_sha256), {"reason": reason})


def reason_for_ban(store: Store, engine: str, tokenizer_sha256: str) -> str | None:
    """Return why the engine is banned for this tokenizer, or None if it is not."""
    name = _name(engine, tokenizer_sha256)
    if engine == REFERENCE or store.backend.stat(name) is None:
        return None
    return str((store.read_record(name) or {}).get("reason", f"{engine} once differed"))


def _name(engine: str, tokenizer_sha256: str) -> str:
    return f"bans/{engine}-{tokenizer_sha256}.json"
