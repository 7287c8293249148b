"""A threaded server for JSON-lines protocols."""

import contextlib
import socket
import stat
import threading
from collections.abc import Callable
from pathlib import Path

from waddler.deploy_check import LinkError
from waddler.errors import UsageError
from waddler.robot.links.json_lines import JsonLinesSocket
from waddler.robot.service import Service

MAX_CLIENTS = 32


class Server(Service):
    """Runs `handle_client` on a thread for each client of a Unix socket or of a (host, port)."""

    def __init__(
        self, address: Path | tuple[str, int], handle_client: Callable[[JsonLinesSocket], None]
    ) -> None:
        self._handle_client = handle_client
        self._clients: set[JsonLinesSocket] = set()
        try:
            self._listener = (
                _listen_unix(address) if isinstance(address, Path) else socket.create_server(address)
            )
        except (OSError, OverflowError) as error:
            name = address if isinstance(address, Path) else "{}:{}".format(*address)
            raise UsageError(f"cannot listen on {name}: {error}. Choose another address.") from error
        self.address = self._listener.getsockname()
        self._listener.settimeout(0.05)
        super().__init__(self._accept_clients)

    def _release_resources(self) -> None:
        self._listener.close()
        for client in list(self._clients):
            client.shutdown()
        if isinstance(self.address, str):
            Path(self.address).unlink(missing_ok=True)

    def _accept_clients(self, stop_event: threading.Event) -> None:
        while not stop_event.is_set():
            with contextlib.suppress(OSError):
                client = JsonLinesSocket(self._listener.accept()[0])
                if len(self._clients) >= MAX_CLIENTS:
                    client.close()
                    continue
                self._clients.add(client)
                threading.Thread(target=self._serve_client, args=(client,), daemon=True).start()

    def _serve_client(self, client: JsonLinesSocket) -> None:
        try:
            with contextlib.suppress(LinkError):
                self._handle_client(client)
        finally:
            self._clients.discard(client)
            client.close()


def _listen_unix(path: Path) -> socket.socket:
    """Replaces `path` only if it is a stale socket."""
    if path.exists() and stat.S_ISSOCK(path.lstat().st_mode):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1.0)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
