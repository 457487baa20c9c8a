"""Where a source's files are, and what has to be downloaded first."""

from tokenmill.context import Build, Context
from tokenmill.corpus.files import File, find_files
from tokenmill.recipe import Source


class Located:
    """Making one checks that the source exists."""

    def __init__(self, context: Context, source: Source, label: str) -> None:
        folder = context.recipe.folder
        self._files = [file for path in source.path for file in find_files(path, folder)]

    def files(self, build: Build) -> list[File]:
        """The source's files on this machine, in order. Tell a file's format by its `name`."""
        return self._files
