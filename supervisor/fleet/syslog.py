"""RFC 5424 messages, framed by octet count, over TCP (RFC 6587) or TLS (RFC 5425).

The standard library's handler speaks none of the three, and hides a failed send.
"""

import errno
import fcntl
import os
import re
import socket
import ssl
import sys
import termios
from collections.abc import Iterator
from contextlib import suppress

from ..audit.chain import to_json
from ..audit.errors import AuditError
from .cursor import Cursor
from .destination import Address, Outage
from .stream import TIMEOUT_SECONDS, Record, Stream

_LOG_AUDIT = 13
_SEVERITIES = {"error": 3, "warning": 4, "info": 6}
_NOT_IN_HEADER = re.compile(r"[^A-Za-z0-9._-]")
# With a header, within rsyslog's default of 8,096 bytes. It takes the rest of a longer message
# for a new one, whose header the logged text would then choose.
_LONGEST_TEXT = 7600
_PART = _LONGEST_TEXT // 2 - 50  # escaping can double it


def _texts(record: Record) -> list[str]:
    text = record.text
    if len(text) <= _LONGEST_TEXT:
        return [text]
    parts = [text[start : start + _PART] for start in range(0, len(text), _PART)]
    return [
        to_json({"seq": record.seq, "part": number, "parts": len(parts), "text": part})
        for number, part in enumerate(parts, 1)
    ]


def frames(host: str, log: str, record: Record) -> Iterator[bytes]:
    priority = _LOG_AUDIT * 8 + _SEVERITIES[record.severity]
    time = record.time.isoformat(timespec="microseconds")
    event = _NOT_IN_HEADER.sub("_", record.event[:32]) or "-"
    header = f"<{priority}>1 {time} {host} canarybox {log[:16] or '-'} {event} -"
    for text in _texts(record):
        message = f"{header} {text}".encode()
        yield b"%d %b" % (len(message), message)


def _hang_up(connection: socket.socket) -> None:
    """Syslog has no acknowledgement. The nearest thing is a receiver that closes after us.

    One that dies with bytes unread resets the connection, and one that closed earlier never
    acknowledges them to TCP.
    """
    if isinstance(connection, ssl.SSLSocket):
        with suppress(ssl.SSLEOFError):  # rsyslog closes without a close_notify of its own
            connection.unwrap()
    else:
        connection.shutdown(socket.SHUT_WR)
        if connection.recv(1):
            raise OSError(errno.EPROTO, "it answered, which no syslog receiver does")
    failed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    outstanding = int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    if failed or outstanding > 1:  # our FIN counts as a byte
        code = failed or errno.ECONNRESET
        raise OSError(code, os.strerror(code))


class Sender(Stream):
    def __init__(self, address: Address, host: str, cursor: Cursor) -> None:
        if address.path:
            raise AuditError(f"{address.url} has a path, and syslog takes only HOST:PORT")
        super().__init__(address, host, cursor)
        # A receiver that is killed with all our bytes read closes just as a sound one does. So
        # what it took last before an outage is sent again after it.
        self._last = self._again = b""

    def deliver(self, log: str, records: Iterator[Record]) -> None:
        data = b"".join(frame for record in records for frame in frames(self.host, log, record))
        try:
            with self._connect() as connection:
                # Unlike `sendall`, this starts the timeout anew whenever bytes get through.
                with connection.makefile("wb") as file:
                    file.writelines((self._again, data))
                _hang_up(connection)
        except OSError as error:
            self._again = self._last
            raise Outage(f"cannot send to {self.address.url}: {error.strerror or error}") from error
        self._last, self._again = data, b""

    def _connect(self) -> socket.socket:
        name, port, tls = self.address.name, self.address.port, self.address.tls
        connection = socket.create_connection((name, port or 0), TIMEOUT_SECONDS)
        return tls.wrap_socket(connection, server_hostname=name) if tls else connection
