"""The names of runs, and the keys of artifacts and assets."""

import re
from typing import Any

from coolname.data import config

from tokenmill.core.digests import digest_of_value

# The form of Prefect's UI suggests a name of one of these words and an animal.
_SUGGESTED = re.compile(
    "(Awesome|Ergonomic|Fantastic|Generic|Gorgeous|Handcrafted|Handmade|Incredible|Intelligent"
    "|Licensed|Practical|Refined|Rustic|Sleek|Small|Tasty|Unbranded)-[A-Z][A-Za-z ]{1,5}"
)


def is_random_name(name: str) -> bool:
    """Return whether Prefect made up a run's name. It keeps no record of who chose one."""
    adjective, _, animal = name.partition("-")
    from_server = adjective in _words("adj_any") and animal in _words("subj")
    return from_server or bool(_SUGGESTED.fullmatch(name))


def _words(group: str) -> set[str]:
    """Return one group of the words from which Prefect's server draws names."""
    entry: Any = config[group]
    return set(entry.get("words", ())).union(*map(_words, entry.get("lists", ())))


def as_key(name: str) -> str:
    """Return a name in the letters that Prefect allows in a key. Different names stay different."""
    plain = "-".join(re.findall("[a-z0-9]+", name.lower()))
    return name if plain == name else f"{plain}-{digest_of_value(name)[:6]}".lstrip("-")
