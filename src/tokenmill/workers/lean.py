"""Keeps a worker process quick to start, and small between stages."""

import ctypes
import gc
import sys
from contextlib import suppress


def keep_out_heavy_imports() -> None:
    # No step needs torch, and transformers imports it wherever it is installed, which makes loading
    # a tokenizer four times slower. None here is how Python marks a module as not to be found.
    sys.modules["torch"] = None  # type: ignore[assignment]

    # pyarrow looks for pandas once, and importing it takes as long as ingesting a shard.
    import pyarrow

    sys.meta_path.insert(0, hider := _PandasHider())
    pyarrow.array([0])
    sys.meta_path.remove(hider)


class _PandasHider:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def give_back_memory() -> None:
    """Allocators keep what was freed, so a stage would start at the peak of the last one."""
    import pyarrow

    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
