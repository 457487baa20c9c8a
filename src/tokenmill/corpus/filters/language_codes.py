"""Languages as users name them."""


def region_of(language: str) -> str | None:
    """Return the country that a language's code names, or else that of most of its speakers."""
    from langcodes import Language

    try:
        return Language.get(language).maximize().territory
    except ValueError:
        return None
