"""One sandbox's ways in and out. Each is a listener that the supervisor itself serves."""

import errno
import os
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

from ...sandbox.errors import CanaryboxError
from ..hosts import LOCALHOST, join_port
from ..proxies import OWN_HOSTS, OWN_PORTS, proxy_variables
from .dialer import CONNECT_SECONDS, Dialer, family_of
from .errors import cause
from .lifetime import Lifetime
from .network import Network
from .relay import relay
from .rules import Api, Publication
from .server import Handler, Server


class Gateway:
    """Serves from the moment it is made."""

    def __init__(
        self,
        network: Network,
        new_socket: Callable[[socket.AddressFamily], socket.socket],
        unix_listeners: Mapping[str, socket.socket],
        who: Mapping[str, object],
        proxy: socket.socket | None = None,
        shared: bool = False,
    ) -> None:
        """`proxy` is the proxy's listener, where the command has been told of one already.

        `shared` says that the sandbox's loopback is the host's.
        """
        self.rules, self.new_socket, self.shared = network.rules, new_socket, shared
        self.environment: dict[str, str] = {}
        self.handlers: dict[socket.socket, Handler] = {}
        self.resources = ExitStack()
        with self.resources:
            for path, listener in unix_listeners.items():
                self.add(listener, partial(self.serve_socket, path))
            self.lifetime = self.resources.enter_context(Lifetime())
            self.dialer = Dialer(network, who, self.lifetime)
            if not shared:
                self.open_forwarded()
            for publication in self.rules.published:
                if not shared or publication.inside != publication.outside:
                    self.open_published(publication)
            if proxy:
                self.add(proxy, self.serve_proxy)
            else:
                self.open_proxy()
            for api in self.rules.apis:
                self.open_api(api)
            self.resources.callback(Server(self.lifetime, self.handlers).stop)
            self.resources = self.resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.resources.close()

    def add(self, listener: socket.socket, handler: Handler) -> None:
        self.resources.enter_context(listener)
        listener.setblocking(False)
        listener.listen(socket.SOMAXCONN)
        self.handlers[listener] = handler

    def listen(self, sock: socket.socket, address: str, port: int, handler: Handler) -> None:
        self.resources.enter_context(sock)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        self.add(sock, handler)

    def listen_anywhere(self, handler: Handler) -> str:
        """Returns the listener's URL inside."""
        published = {item.inside for item in self.rules.published}
        for port in OWN_PORTS:
            if port in published or port in self.rules.forwarded_ports:
                continue
            try:
                self.listen(self.new_socket(socket.AF_INET), LOCALHOST[0], port, handler)
                return f"http://{LOCALHOST[0]}:{port}"
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise CanaryboxError(f"cannot start the gateway: {cause(error)}") from error
        raise CanaryboxError("cannot start the gateway: no port is free inside")

    def open_forwarded(self) -> None:
        for (address, port), host in self.rules.forwarded.items():
            handler = partial(self.serve_forwarded, host, port)
            try:
                self.listen(self.new_socket(family_of(address)), address, port, handler)
            except OSError as error:
                # `localhost` must work on a kernel without IPv6.
                if address != "::1" or (LOCALHOST[0], port) not in self.rules.forwarded:
                    where = join_port(address, port)
                    raise CanaryboxError(f"allow_host {where}: {cause(error)}") from error

    def open_published(self, item: Publication) -> None:
        try:
            sock = socket.socket(family_of(item.address))
            self.listen(sock, item.address, item.outside, partial(self.serve_published, item))
        except OSError as error:
            raise CanaryboxError(
                f"publish: cannot listen on {join_port(item.address, item.outside)}: "
                f"{cause(error)}. To use another port: --publish OTHER:{item.inside}"
            ) from error

    def open_proxy(self) -> None:
        # Not every port can be listened on, so the host's whole loopback is behind the proxy.
        direct = "" if self.rules.whole_loopback else OWN_HOSTS
        self.environment |= proxy_variables(self.listen_anywhere(self.serve_proxy), direct)

    def open_api(self, api: Api) -> None:
        placeholder = f"canarybox-placeholder-{os.urandom(16).hex()}"
        base = self.listen_anywhere(partial(self.serve_api, api, placeholder))
        self.environment[api.key_env] = placeholder
        self.environment[api.url_env] = base + api.url.target.rstrip("/")

    def connect_inside(self, host: str, port: int) -> socket.socket | None:
        for address in LOCALHOST if host == "localhost" else (host,):
            with suppress(OSError):
                sock = self.new_socket(family_of(address))
                self.lifetime.connect(sock, (address, port), CONNECT_SECONDS)
                return sock
        return None

    def serve_forwarded(self, host: str, port: int, client: socket.socket) -> None:
        relay(self.lifetime, client, self.dialer.connect(host, port, "loopback").sock)

    def serve_socket(self, path: str, client: socket.socket) -> None:
        relay(self.lifetime, client, self.dialer.connect_socket(path))

    def serve_published(self, item: Publication, client: socket.socket) -> None:
        peer = client.getpeername()[0]
        fields = {"host": "localhost", "port": item.inside, "via": "publish", "address": peer}
        self.dialer.log("ok", fields)
        server = self.connect_inside("localhost", item.inside)
        if server is None:
            self.dialer.fail(fields, f"nothing listens on port {item.inside} inside")
        relay(self.lifetime, client, server)

    # HTTP's modules load at the first request, since many commands never make one.
    def serve_proxy(self, client: socket.socket) -> None:
        from .proxy import Proxy

        Proxy(self.dialer, client, None if self.shared else self.connect_inside).serve()

    def serve_api(self, api: Api, placeholder: str, client: socket.socket) -> None:
        from .inject import Injector

        Injector(self.dialer, client, api, placeholder).serve()
