"""What the steps of this stage have in common."""

from tokenmill.execution.steps import Step, T_co


class FeatureStep(Step[T_co]):
    """All are counted, shown and forced under one heading."""

    @property
    def stage(self) -> str:
        return "features"
