"""Serves one spawn's socket. Each connection has a thread, so a slow one delays no other."""

import hmac
import os
import select
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from ...sandbox.errors import CanaryboxError
from .. import rpc
from ..canonical import ActionError
from ..pipeline.call import Caller, InvalidCall
from ..pipeline.stages import Pipeline
from ..rpc import RpcError
from ..threads import Flag

MAX_CONNECTIONS = 128
MAX_MESSAGE = 32 << 20
MAX_GREETING = 4096
GREETING_SECONDS = 10
PEER = struct.Struct("iII")

# Takes the params, and descriptors that become readable once nobody waits for the result.
Method = Callable[[dict[str, Any], list[int]], dict[str, Any]]


class Server:
    def __init__(
        self,
        token: str,
        is_inside: Callable[[int], bool],
        caller: Caller,
        pipeline: Pipeline,
        methods: dict[str, Method],
    ) -> None:
        self.token, self.caller, self.pipeline, self.methods = token, caller, pipeline, methods
        self.is_inside = is_inside
        self.closing = Flag()
        self.connections: dict[socket.socket, threading.Thread] = {}

    def accept(self, listener: int) -> None:
        with socket.socket(fileno=os.dup(listener)) as borrowed:
            connection = borrowed.accept()[0]
        if len(self.connections) >= MAX_CONNECTIONS:
            error = RpcError(rpc.INTERNAL_ERROR, f"more than {MAX_CONNECTIONS} connections")
            with connection, suppress(OSError):
                connection.send(rpc.encode_error(error), socket.MSG_DONTWAIT)
            return
        thread = threading.Thread(target=self.serve, args=[connection], daemon=True)
        self.connections[connection] = thread
        thread.start()

    def serve(self, connection: socket.socket) -> None:
        try:
            with connection.makefile("rb") as lines, select.epoll() as gone:
                # With no events asked for, this becomes readable only once the client has left.
                gone.register(connection, 0)
                if self.greet(connection, lines):
                    while (line := lines.readline(MAX_MESSAGE + 1)) and not self.closing.is_raised:
                        if len(line) > MAX_MESSAGE:
                            connection.sendall(skip_rest(line, lines))
                        elif line.strip():
                            connection.sendall(self.answer(line, gone.fileno()))
        except (OSError, CanaryboxError):
            pass  # the client has gone, or its refusal could not be logged. Either way, no more
        finally:
            del self.connections[connection]
            connection.close()

    def greet(self, connection: socket.socket, lines: BinaryIO) -> bool:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, PEER.size)
        pid = PEER.unpack(credentials)[0]
        connection.settimeout(GREETING_SECONDS)
        identifier = None
        try:
            is_inside = self.is_inside(pid)
            try:
                line = lines.readline(MAX_GREETING)
            except TimeoutError:
                raise RpcError(rpc.UNAUTHORISED, "no agent.ready came in time") from None
            identifier, method, params = rpc.parse_request(line)
            if method != "agent.ready":
                raise RpcError(rpc.UNAUTHORISED, "the first message must be agent.ready")
            if not is_inside:
                raise RpcError(rpc.UNAUTHORISED, "the peer is not inside this sandbox")
            if not self.is_token(params.get("token")):
                raise RpcError(rpc.UNAUTHORISED, "the token is missing or wrong")
        except RpcError as error:
            error.identifier = identifier
            entry = {"event": "auth_failure", **self.caller.who, "pid": pid, "reason": str(error)}
            self.pipeline.record([entry])
            connection.sendall(rpc.encode_error(error))
            return False
        connection.settimeout(None)
        connection.sendall(rpc.encode(id=identifier, result={"session": self.caller.session}))
        return True

    def is_token(self, offered: object) -> bool:
        given = offered.encode(errors="replace") if isinstance(offered, str) else b""
        return hmac.compare_digest(given, self.token.encode()) and not self.closing.is_raised

    def answer(self, line: bytes, gone: int) -> bytes:
        try:
            identifier, method, params = rpc.parse_request(line)
        except RpcError as error:
            return rpc.encode_error(error)
        if method not in self.methods:
            problem = RpcError(rpc.METHOD_NOT_FOUND, f"no method {method[:100]!r}", identifier)
            return rpc.encode_error(problem)
        try:
            result = self.methods[method](params, [self.closing.fileno(), gone])
        except (InvalidCall, ActionError) as error:
            return rpc.encode_error(RpcError(rpc.INVALID_PARAMS, str(error), identifier))
        except Exception as error:
            return rpc.encode_error(RpcError(rpc.INTERNAL_ERROR, str(error), identifier))
        return rpc.encode(id=identifier, result=result)

    def close(self) -> None:
        """The token dies here, and the calls that still run are cancelled."""
        self.closing.set()
        for connection, thread in list(self.connections.items()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()


def skip_rest(line: bytes, lines: BinaryIO) -> bytes:
    while line and not line.endswith(b"\n"):
        line = lines.readline(1 << 20)
    problem = f"the message is larger than {MAX_MESSAGE >> 20} MiB"
    return rpc.encode_error(RpcError(rpc.INVALID_REQUEST, problem))
