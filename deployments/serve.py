"""`tokenmill serve`: a server, the recipes' deployments, and a process for each of their runs."""

import asyncio
import ipaddress
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import cast
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.settings import get_current_settings

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.progress import current_progress
from tokenmill.deployments.definitions import deployments_of, schedule_of
from tokenmill.deployments.registration import Deployed, connected, describe_deployments
from tokenmill.deployments.request import ScheduleOptions, Target, WorkerOptions
from tokenmill.orchestration.connection import persistent_server
from tokenmill.orchestration.leftovers import taking_over
from tokenmill.orchestration.server import LOOPBACK
from tokenmill.orchestration.server_address import announced

_PORT = 4200
_POLL_SECONDS = 2


@dataclass(frozen=True)
class Service:
    deployed: Deployed
    runner: Runner

    def run_until_stopped(self) -> Deployed:
        """A signal cancels the runs under way, and pauses the schedules."""

        async def run() -> None:
            for sign in (signal.SIGINT, signal.SIGHUP):  # The runner takes SIGTERM itself.
                if signal.getsignal(sign) is not signal.SIG_IGN:
                    signal.signal(sign, self.runner.handle_sigterm)
            await self.runner.start()

        try:
            with suppress(SystemExit):  # The runner's answer to a second signal.
                asyncio.run(run())
        except Exception as error:
            raise TokenmillError(
                f"Prefect's server at {self.deployed.api} has stopped answering. "
                "Start `tokenmill serve` again: runs go on from their last finished step."
            ) from error
        return self.deployed


@contextmanager
def serving(
    targets: Sequence[Target],
    schedule_options: ScheduleOptions,
    host: str | None,
    port: int | None,
    worker_options: WorkerOptions,
) -> Iterator[Service]:
    schedule, settings = schedule_of(schedule_options), get_current_settings()
    deployments = [
        d for target in targets for d in deployments_of(target, schedule, worker_options, None)
    ]
    stores = {target.store for target in targets}
    for store in stores:
        store.prepare()
    with ExitStack() as stack:
        address = None
        if not settings.api.url:
            listener = stack.enter_context(
                _listen_on(host or LOOPBACK, _PORT if port is None else port)
            )
            current_progress().say("Starting Prefect's server")
            address = stack.enter_context(persistent_server(listener))
        elif host or port is not None:
            raise InputError(
                "--host and --port are for a server of its own, and PREFECT_API_URL names "
                "another. Leave them out, or unset it."
            )
        chosen = "poll_frequency" in settings.runner.model_fields_set
        # A run that was fetched early would hold the slot until it is due.
        runner = Runner(query_seconds=None if chosen else _POLL_SECONDS, prefetch_seconds=0)
        with connected() as client:
            for deployment in deployments:
                _refuse_if_pooled(client, deployment)
            ids = [cast(UUID, runner.add_deployment(deployment)) for deployment in deployments]
            ended = stack.enter_context(taking_over(client, ids, own_server=bool(address)))
        deployed = describe_deployments(targets, deployments, schedule)
        deployed.warnings += [
            f"The last `serve` was killed during the run {run.name}, which is now {run.state_name}."
            for run in ended
        ]
        if address:
            deployed.ui = address.url
            for store in stores:
                stack.enter_context(announced(store, address))
        yield Service(deployed, runner)


def _listen_on(host: str, port: int) -> socket.socket:
    try:
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        secret = get_current_settings().server.api.auth_string
        if not (
            ipaddress.ip_address(place[0]).is_loopback or (secret and secret.get_secret_value())
        ):
            raise InputError(
                f"--host {host}: whoever reaches that address could run code as you. Set "
                "PREFECT_SERVER_API_AUTH_STRING to USER:PASSWORD, or leave --host out."
            )
        return socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InputError(
            f"{host}, port {port}: cannot listen there ({reason}). Choose another --port or "
            "--host, or set PREFECT_API_URL to use a server that is up."
        ) from None


def _refuse_if_pooled(client: SyncPrefectClient, deployment: RunnerDeployment) -> None:
    """Serving it would replace a team's schedule, and pause it on the way out."""
    with suppress(ObjectNotFound):
        if pool := client.read_deployment_by_name(deployment.full_name).work_pool_name:
            raise InputError(
                f"{deployment.full_name} is already deployed to the work pool {pool}. "
                "Delete it on the server, or give the recipe another name."
            )
