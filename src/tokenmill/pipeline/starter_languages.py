"""Finds languages in the names of files and folders, for `tokenmill init`."""

import os
import re

from tokenmill.core.urls import user_path
from tokenmill.io.files import find_files
from tokenmill.recipe.sources import Source

_CODE = re.compile(r"([a-z]{2,3})((?:[-_][A-Z][a-z]{3})?)(?:[-_][A-Z]{2})?")


def language_of(name: str) -> str | None:
    """Return the language that a name such as hi, hin_Deva, pt-BR or Hindi stands for."""
    import pycld2
    from langcodes import Language, tag_is_valid

    if (code := _CODE.fullmatch(name)) and tag_is_valid(name):
        # Nearly any three letters are a code, such as raw, web and old. Few have a shorter one.
        is_sure = code[2] or len(code[1]) == 2 or len(Language.get(code[1]).language or "") == 2
        return name if is_sure else None
    codes = dict(pycld2.LANGUAGES)
    return codes[name.upper()] if name.upper() in pycld2.DETECTED_LANGUAGES else None


def by_language(path: str) -> list[str]:
    """Return a folder's entries if at least half are named after a language, or else the path."""
    folder = user_path(path).absolute()
    if not folder.is_dir() or (folder / "dataset_dict.json").exists():
        return [path]
    files = (os.path.relpath(file.path, folder) for file in find_files(path, folder.cwd()))
    names = list(dict.fromkeys(file.partition(os.sep)[0] for file in files))
    entries = [os.path.join(path, name) for name in names]  # noqa: PTH118 (it keeps `~` and `./`)
    named = sum(bool(language_of(Source(path=(entry,)).label)) for entry in entries[:1000])
    return entries if named and 2 * named >= len(entries) else [path]
