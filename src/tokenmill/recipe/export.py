"""The recipe's `export`."""

from tokenmill.recipe.section import Section


class ExportSettings(Section):
    pass
