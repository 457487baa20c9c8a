"""The address of a file or folder in a store, as results and messages show it."""

from pathlib import Path
from typing import Any, Self

SCHEME = "s3://"


class S3Address(str):
    """An s3:// URL, with the few methods of a Path that users of a result need."""

    __slots__ = ()

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self}/{name}")

    @property
    def name(self) -> str:
        return self.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.rpartition("/")[0])

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def read_bytes(self) -> bytes:
        from tokenmill.store.bucket import Bucket

        data = Bucket(self.parent).get(self.name)
        if data is None:
            raise FileNotFoundError(self)
        return data

    def read_text(self) -> str:
        return self.read_bytes().decode()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        url = core_schema.str_schema(pattern=f"^{SCHEME}")
        return core_schema.no_info_after_validator_function(cls, url)


Address = S3Address | Path
