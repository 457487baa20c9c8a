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
    # On a busy machine the default of 5 s drops idle connections just as they are reused.
    config = uvicorn.Config(
        app, log_level="error", timeout_keep_alive=75, timeout_graceful_shutdown=3
    )
    server = uvicorn.Server(config)

    def stop() -> None:
        run_ended.wait()
        server.should_exit = True

    threading.Thread(target=stop, daemon=True).start()
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    os._exit(0)  # The database is closed, and unloading Prefect would take a second more.


if __name__ == "__main__":
    main()
