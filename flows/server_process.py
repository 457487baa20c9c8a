"""The server's process. It serves on the socket it is given until its input closes."""

import os
import socket
import sys
import threading
import time

_GRACE = 15


def main() -> None:
    run_ended = threading.Event()

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        run_ended.set()
        time.sleep(_GRACE)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral="lasting" not in sys.argv, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=3))

    def stop() -> None:
        run_ended.wait()
        server.should_exit = True

    threading.Thread(target=stop, daemon=True).start()
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    os._exit(0)  # The database is closed, and unloading Prefect would take a second more.


if __name__ == "__main__":
    main()
