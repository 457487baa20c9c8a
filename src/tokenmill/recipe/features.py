"""The recipe's `features`."""

from tokenmill.recipe.section import Section


class FeatureSettings(Section):
    pass
