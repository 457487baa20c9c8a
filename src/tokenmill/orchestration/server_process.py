"""The server's process. It serves on the socket it is given until its input closes."""

import asyncio
import gc
import os
import socket
import sys
import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tokenmill.core.locks import locked

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_GRACE = 15
_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2)
_ROUTES_OF_A_RUN = {
    "/admin", "/artifacts", "/csrf-token", "/events", "/flow_runs", "/flows", "/logs",
}  # fmt: skip


def retry_when_busy(app: "ASGIApp") -> "ASGIApp":
    """Try a request again while Prefect answers 503, as it does when SQLite is busy.

    Prefect's Python client does that for itself. Its UI does not, and would lose a submitted form.
    """

    async def handle(scope: "Scope", receive: "Receive", send: "Send") -> None:
        received: list[Message] = []

        async def was_busy() -> bool:
            replay, busy = received.copy(), False

            async def receive_again() -> "Message":
                if replay:
                    return replay.pop(0)
                received.append(await receive())
                return received[-1]

            async def send_unless_busy(message: "Message") -> None:
                nonlocal busy
                busy = busy or (pause is not None and message.get("status") == 503)
                if not busy:
                    await send(message)

            try:
                await app(dict(scope), receive_again, send_unless_busy)
            except Exception:  # The error is raised again after its response is sent.
                if not busy:
                    raise
            return busy

        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        for pause in (*_PAUSES, None):
            if not await was_busy():
                return
            await asyncio.sleep(pause or 0)

    return handle


def main() -> None:
    run_ended = threading.Event()

    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        run_ended.set()
        time.sleep(_GRACE)
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()

    gc.disable()  # Booting makes millions of objects that last, and hardly any garbage.
    import uvicorn
    from prefect.server.api import server as api
    from prefect.settings import get_current_settings

    # Two first starts would race to make the database.
    (home := get_current_settings().home).mkdir(parents=True, exist_ok=True)
    starting = ExitStack()
    starting.enter_context(locked(home / "tokenmill-start.lock"))

    # FastAPI builds each router when a request first has to be matched against it.
    api.API_ROUTERS = tuple(  # type: ignore[assignment]
        sorted(api.API_ROUTERS, key=lambda router: router.prefix not in _ROUTES_OF_A_RUN)
    )
    persistent = "persistent" in sys.argv
    app = retry_when_busy(api.create_app(ephemeral=not persistent, final=persistent))
    # On a busy machine the default of 5 s drops idle connections just as they are reused.
    config = uvicorn.Config(
        app, log_level="error", timeout_keep_alive=75, timeout_graceful_shutdown=3
    )
    server = uvicorn.Server(config)

    def stop() -> None:
        while not server.started and not run_ended.wait(0.05):
            pass
        starting.close()
        gc.freeze()
        gc.enable()
        run_ended.wait()
        server.should_exit = True

    threading.Thread(target=stop, daemon=True).start()
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    os._exit(0)  # The database is closed, and unloading Prefect would take a second more.


if __name__ == "__main__":
    main()
