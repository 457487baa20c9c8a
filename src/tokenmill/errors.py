"""Released names. They live in `tokenmill.core.errors`."""

from tokenmill.core.errors import InputError, StoreError, TokenmillError, TransientError

__all__ = ["InputError", "StoreError", "TokenmillError", "TransientError"]
