"""Replaces some entries of a folder together, and leaves its other entries alone."""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenmill.core.locks import locked
from tokenmill.core.outputs import full_disk_explained

_DRAFT, _LOCK = ".tokenmill-draft", ".tokenmill-lock"
_AT_FDCWD, _EXCHANGE = -100, 2


@contextmanager
def draft_of(folder: Path) -> Iterator[Path]:
    """Lock a folder, and yield an empty one on the same disk for its next contents."""
    with full_disk_explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / _LOCK):
            _remove_drafts(folder)  # The names are fixed, so this clears up after a killed run.
            try:
                (draft := folder / _DRAFT / "new").mkdir(parents=True)
                yield draft
            finally:
                _remove_drafts(folder)


def swap(folder: Path, draft: Path, old_names: Sequence[str], record: str) -> None:
    """Put the draft's entries in place of `old_names`. `record` is the file that lists the rest.

    Where the whole folder can be exchanged with the draft, that is one step. Otherwise all old
    entries leave before any new one arrives, so the folder never holds parts of both.
    """
    new_names = sorted(path.name for path in draft.iterdir())
    others = [p for p in folder.iterdir() if p.name not in (*old_names, record, _DRAFT)]
    # A trainer may be writing to a subfolder, and the user's shell would be left in the old folder.
    if not (any(p.is_dir() and not p.is_symlink() for p in others) or folder.samefile(".")):
        beside = _beside(folder)
        try:
            draft = draft.rename(beside)
            for path in others:
                os.link(path, draft / path.name, follow_symlinks=False)
            shutil.copystat(folder, draft)
            os.chown(draft, folder.stat().st_uid, folder.stat().st_gid)
            _exchange(draft, folder)
        except OSError:  # A mount point, a read-only parent, or a file system such as NFS.
            pass
        else:
            for path in beside.iterdir():  # What the user saved in the last moment.
                if path.name not in (*old_names, record, _DRAFT):
                    path.replace(folder / path.name)
            return
    (old := folder / _DRAFT / "old").mkdir()
    # The record leaves last and arrives first, so that it lists whatever a kill leaves.
    leaving = [name for name in (*old_names, record) if (folder / name).exists()]
    arriving = sorted(new_names, key=lambda name: name != record)
    moves = [(folder / name, old / name) for name in leaving]
    _move_all(moves + [(draft / name, folder / name) for name in arriving])


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, destination in moves:
            source.rename(destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        raise


def _exchange(first: Path, second: Path) -> None:
    """Swap two paths in one system call, which Python's standard library lacks."""
    libc, one, other = ctypes.CDLL(None, use_errno=True), bytes(first), bytes(second)
    if sys.platform == "darwin":
        failed = libc.renamex_np(one, other, _EXCHANGE)
    elif hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _beside(folder: Path) -> Path:
    return folder.parent / f".{folder.name}{_DRAFT}"


def _remove_drafts(folder: Path) -> None:
    for draft in (folder / _DRAFT, _beside(folder)):
        with suppress(OSError):
            shutil.rmtree(draft)
