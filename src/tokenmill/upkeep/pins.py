"""Pins, which keep `gc` from a release."""

from tokenmill.store import Store
from tokenmill.store.releases import find_release, pin_name
from tokenmill.summary import Lines, Result


class Pin(Result):
    release: str
    pinned: bool

    def lines(self) -> Lines:
        yield "Pinned" if self.pinned else "Unpinned", self.release


def set_pin(store: Store, reference: str, *, pinned: bool) -> Pin:
    release = find_release(store, reference)
    if pinned:
        store.backend.create(pin_name(release), b"")
    else:
        store.backend.remove(pin_name(release))
    return Pin(release=str(release), pinned=pinned)
