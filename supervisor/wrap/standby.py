"""The proxy of a policy that allows no host, which is there to log and explain each refusal.

Most commands never connect, so until one does it is only a listening socket.
"""

import _socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..proxies import OWN_PORTS, proxy_variables
from .job import Job

if TYPE_CHECKING:
    from ..gateway.network import Network
    from ..sandboxes.lease import Lease

ADDRESS = ("127.0.0.1", OWN_PORTS[0])


def stand_by(lease: "Lease", job: Job, network: Callable[[], "Network | None"]) -> None:
    listener = _socket.socket(fileno=lease.sandbox.new_socket(_socket.AF_INET))
    lease.undo.callback(listener.close)
    listener.bind(ADDRESS)
    listener.listen(_socket.SOMAXCONN)
    # What the user set with --env stays, since it may name a proxy of the command's own.
    chosen = {name.lower() for name in lease.environment}
    variables = proxy_variables("http://{}:{}".format(*ADDRESS))
    lease.environment |= {n: value for n, value in variables.items() if n.lower() not in chosen}

    def wake() -> None:
        del job.handlers[listener.fileno()]
        closed = network()
        assert closed
        lease.connect(closed, listener.detach())

    job.handlers[listener.fileno()] = wake
