"""What `serve` and `deploy` say that they registered."""

from tokenmill.summary import Lines, Result


class Deployed(Result):
    ui: str
    api: str
    deployments: list[str]
    schedule: str | None
    """When each `pipeline` deployment runs by itself."""
    pool: str | None
    warnings: list[str]

    def lines(self) -> Lines:
        yield "UI", self.ui
        yield "API", self.api
        for position, name in enumerate(self.deployments):
            when = self.schedule if name.startswith("pipeline/") else None
            yield "" if position else "Deployed", f"{name}, {when}" if when else name
        if self.pool:
            yield "Pool", self.pool
        else:
            yield "Serving", "until Ctrl-C"
