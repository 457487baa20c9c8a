"""What `serve` and `deploy` share: the server that is set, and the account of what was done."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.settings import get_current_settings

from tokenmill.core.results import Lines, Result
from tokenmill.core.urls import without_secrets
from tokenmill.deployments.definitions import Schedule
from tokenmill.deployments.request import Target
from tokenmill.orchestration.connection import server_errors_explained
from tokenmill.orchestration.flow import schedule_warnings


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


@contextmanager
def connected() -> Iterator[SyncPrefectClient]:
    url = get_current_settings().api.url or ""
    with (
        server_errors_explained(url, "Start it, or correct PREFECT_API_URL."),
        get_client(sync_client=True) as client,
    ):
        client.read_flows(limit=1)  # Unlike the health check, this needs the auth string.
        yield client


def describe_deployments(
    targets: Sequence[Target], deployments: Sequence[RunnerDeployment], schedule: Schedule | None
) -> Deployed:
    settings = get_current_settings()
    api = without_secrets(settings.api.url or "").rstrip("/")
    when = None
    if isinstance(schedule, CronSchedule):
        when = f'at "{schedule.cron}" ({schedule.timezone})'
    elif schedule:
        when = f"every {schedule.interval.total_seconds():.0f} s"
    return Deployed(
        ui=without_secrets(settings.ui_url or api.removesuffix("/api")),
        api=api,
        deployments=[item.full_name for item in deployments],
        schedule=when,
        pool=deployments[0].work_pool_name,
        warnings=[w for item in targets if schedule for w in schedule_warnings(item.recipe)],
    )
