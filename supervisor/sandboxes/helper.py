"""A small process that forks sandboxes on a supervisor's behalf.

A supervisor has threads, keys and any amount of memory, and none of that belongs in a fork. The
helper has one thread, and nothing but the spec that it is handed.
"""

import _pickle
import _socket
import gc
import os
import select
from contextlib import suppress
from functools import lru_cache

from ...sandbox import kernel, privileges
from ...sandbox import signals as signal
from ...sandbox.channel import Channel
from ...sandbox.errors import CanaryboxError, LayerError
from .launcher import Blueprint, Launching

MOST_SPECS = 8  # each tool of a user's own has one


def serve(descriptor: int, supervisor: int) -> None:
    """For a Python program: any number of sandboxes, which are the helper's children."""
    channel = Channel(_socket.socket(fileno=descriptor))
    # A fork of the supervisor may hold the channel open, so its death is watched for too.
    owner = kernel.pidfd_open(supervisor)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGCHLD])
    children = kernel.signalfd([signal.SIGCHLD])
    poller = select.poll()
    for each in (descriptor, owner, children):
        poller.register(each, select.POLLIN)
    # A collection in a fork would copy every page that holds an object.
    gc.freeze()
    while os.getppid() == supervisor and owner not in (ready := dict(poller.poll())):
        if kernel.read_signals(children):
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        if descriptor in ready and not launch(channel, as_sibling=False):
            break
    # Every init dies with its parent.
    os._exit(0)


def serve_once(socket: _socket.socket, supervisor: int) -> None:
    privileges.die_with_parent()
    if os.getppid() == supervisor:
        launch(Channel(socket), as_sibling=True)
    # With no user namespace, the sandbox is our child, and has to stay below the supervisor.
    os.closerange(0, 3)
    with suppress(ChildProcessError):
        os.wait()


@lru_cache(maxsize=MOST_SPECS)
def blueprint_of(spec: bytes, home: str) -> Blueprint:
    return Blueprint(_pickle.loads(spec), home)


def launch(channel: Channel, as_sibling: bool) -> bool:
    """False once the supervisor has hung up."""
    kind, *details = channel.receive()
    if kind != "launch":
        return False
    spec, home, terminal = details
    try:
        with Launching(blueprint_of(spec, home), terminal, as_sibling) as launching:
            proof = launching.prove()
            verdict = ("judged", list(map(tuple, proof.results)))
            if proof.ok:
                launching.sandbox.send_over(channel, *verdict)
            else:
                channel.send(*verdict)
    except LayerError as error:
        channel.send("failed", error.layer, error.cause, error.fix)
    except (CanaryboxError, OSError) as error:
        channel.send("failed", "set-up", str(error), "")
    return True
