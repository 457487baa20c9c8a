"""The part of a recipe that its features need."""

from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.recipe import Recipe


def features_only(given: str | Path | Recipe) -> Recipe:
    """If that leaves anything out it gets its own name, so that NAME@latest keeps its tokens."""
    recipe = given if isinstance(given, Recipe) else Recipe.from_file(given)
    if recipe.features is None:
        raise InputError(
            f'{recipe.name if given is recipe else given}: "features" is missing. Add it, as in '
            "`features: {format: t5style, sources: [{path: train.json}]}`."
        )
    more_text = recipe.sources and (recipe.tokenizer.load or recipe.encode or recipe.evaluate)
    if not more_text and not (recipe.evaluate and recipe.evaluate.sets):
        return recipe
    narrowed = {"name": f"{recipe.name}-features", "evaluate": False, "encode": False, "export": ()}
    sources = () if recipe.tokenizer.load else recipe.sources
    return recipe.model_copy(update={**narrowed, "sources": sources})
