"""A download through the gateway, against direct loopback: python tests/bench/gateway.py"""

import os
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.table import Table

MEBIBYTES = 1024
ROUNDS = 7
# From the middle of a page. On Zen 3, a copy between like places in two pages takes four times as
# long, and the server would then be what is measured.
BLOCK = memoryview(os.urandom((1 << 20) + 2000))[2000:]
# By label: whether it runs in a sandbox, and curl's options.
ROUTES = {
    "direct loopback": (False, ["--noproxy", "*"]),
    "allowed loopback port": (True, []),
    "CONNECT tunnel": (True, ["--noproxy", "", "--proxytunnel"]),
    "plain HTTP proxy": (True, ["--noproxy", ""]),
}


class Download(socketserver.StreamRequestHandler):
    def handle(self):
        chunked = b"/chunked" in self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        if chunked:
            head, end = b"Transfer-Encoding: chunked", b"0\r\n\r\n"
            block = b"%x\r\n%s\r\n" % (len(BLOCK), BLOCK)
        else:
            head, block, end = b"Content-Length: %d" % (MEBIBYTES << 20), BLOCK, b""
        self.wfile.write(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n" % head)
        for _ in range(MEBIBYTES):
            self.wfile.write(block)
        self.wfile.write(end)


def speed(argv, folder):
    """In MiB a second, by curl's own clock, which leaves the launch out."""
    env = os.environ | {"CANARYBOX_HOME": f"{folder}/state"}
    report = ["-sSf", "-o", "/dev/null", "-w", "%{size_download} %{time_total}"]
    output = subprocess.check_output([*argv, *report], cwd=f"{folder}/work", env=env, text=True)
    size, seconds = output.split()
    assert int(size) == MEBIBYTES << 20
    return MEBIBYTES / float(seconds)


def main(program: str):
    table = Table("Route", "Body", "MiB/s", "Of direct", title=f"A download of {MEBIBYTES} MiB")
    with (
        socketserver.TCPServer(("127.0.0.1", 0), Download) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.mkdir(f"{folder}/work")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        where = f"127.0.0.1:{server.server_address[1]}"
        wrapper = [program, "run", "--quiet", "--allow-host", where, "--"]
        for body in ("sized", "chunked"):
            speeds = {label: [] for label in ROUTES}
            for _ in range(ROUNDS):
                for label, (wrapped, options) in ROUTES.items():
                    curl = ["curl", "-q", *options, f"http://{where}/{body}"]
                    speeds[label].append(speed([*wrapper, *curl] if wrapped else curl, folder))
            direct = median(speeds["direct loopback"])
            for label, values in speeds.items():
                table.add_row(
                    label, body, f"{median(values):,.0f}", f"{median(values) / direct:.0%}"
                )
        server.shutdown()
    Console().print(table)


if __name__ == "__main__":
    main(str(Path(sys.executable).with_name("canarybox")))
