import asyncio

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tokenmill.orchestration import server_process


@pytest.mark.parametrize(("refusals", "status", "tries"), [(0, 201, 1), (2, 201, 3), (9, 503, 4)])
def test_a_request_that_finds_the_database_busy_is_tried_again_with_its_body(
    monkeypatch, refusals, status, tries
):
    monkeypatch.setattr(server_process, "_PAUSES", (0, 0, 0))
    bodies = []

    async def create(request):
        bodies.append(await request.body())
        if len(bodies) <= refusals:
            raise OSError("database is locked")
        return Response(status_code=201)

    app = Starlette(
        routes=[Route("/", create, methods=["POST"])],
        exception_handlers={Exception: lambda *_: Response(status_code=503)},
    )
    transport = httpx.ASGITransport(server_process.retry_when_busy(app), raise_app_exceptions=False)
    client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    assert asyncio.run(client.post("/", content=b"form")).status_code == status
    assert bodies == [b"form"] * tries
