"""The only cache: artifacts, the keys that point to them, and releases."""

from tokenmill.store.address import Address
from tokenmill.store.location import find_store, nearest_store
from tokenmill.store.records import Artifact, StoredFile
from tokenmill.store.store import Store

__all__ = ["Address", "Artifact", "Store", "StoredFile", "find_store", "nearest_store"]
