"""The folder of an adapted model. It appears all at once, and replaces only an unchanged one."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenmill.core.digests import digest_of_file
from tokenmill.core.errors import InputError
from tokenmill.core.outputs import check_writable, flush_to_disk, write_json

MANIFEST = "tokenmill-model.json"


def check_target(out: Path, model: Path | None) -> Path:
    """Return the real path of `out`. Raises InputError if writing there would lose anything."""
    out = out.expanduser().resolve()
    check_writable(out, folder=True)
    if model and model.resolve() == out:
        raise InputError(f"{out}: is the model that is being adapted. Choose another --out.")
    if Path.cwd().is_relative_to(out) or os.path.ismount(out):
        raise InputError(
            f"{out}: the folder is replaced as a whole, so it cannot be a mount point or hold the "
            f"working folder. Give --out a new folder, such as {out / 'model'}."
        )
    check_writable(out.parent, folder=True)
    _refuse_other_files(out)
    return out


@contextmanager
def replacing(out: Path, model: str) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` if the block succeeds."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tokenmill-", dir=out.parent) as name:
        (folder := Path(name, "new")).mkdir()
        yield folder
        digests = {name: digest_of_file(path) for name, path in _files(folder).items()}
        write_json(folder / MANIFEST, {"format": 1, "model": model, "files": digests})
        for path in _files(folder).values():
            flush_to_disk(path)
        _refuse_other_files(out)  # A download may have taken an hour.
        if out.exists():
            out.rename(Path(name, "old"))
        folder.rename(out)


def _files(folder: Path) -> dict[str, Path]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): path for path in sorted(paths)}


def _refuse_other_files(out: Path) -> None:
    """Compare contents, since a trainer may have saved its weights under the same names."""
    try:
        written = dict(json.loads((out / MANIFEST).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        written = {}
    for name, path in _files(out).items():
        if name == MANIFEST and written:
            continue
        if name not in written or not path.is_file() or digest_of_file(path) != written[name]:
            cause = "has changed since adapt wrote it" if name in written else "adapt did not write"
            raise InputError(
                f"{out}: holds {name}, which {cause}. Give --out a new or empty folder."
            )
