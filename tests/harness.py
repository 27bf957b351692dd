"""A scratch user's world, in which the installed `canarybox` runs as a real process."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
DECOY = "decoy-7f3a91c4"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
PATIENCE = 120
NOBODY = 65534
# Root runs each test as itself and as an ordinary user. Anyone else can only be themselves.
USERS = {"root": 0, "user": NOBODY} if os.geteuid() == 0 else {"user": os.geteuid()}
# Runs the command line as on a kernel whose Landlock is older.
OLDER = """
from canarybox.sandbox import landlock
real = landlock.abi()
landlock.abi = lambda: min(real, {})
from canarybox.supervisor.cli import main
main()
"""


def wait_for(condition, what="the condition"):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def survivors(marker):
    """Live processes with this text in their command line."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "status"])
        if marker in " ".join(process.info["cmdline"] or ()) and process.info["status"] != "zombie"
    ]


def is_held(name, folder):
    """Whether the exec gate holds a program of that name, which was started in that folder."""
    held = {"name": name, "status": "tracing-stop", "cwd": str(folder)}
    return any(process.info == held for process in psutil.process_iter(list(held)))


def descendants(process):
    try:
        return psutil.Process(process.pid).children(True) if process.poll() is None else []
    except psutil.NoSuchProcess:
        return []


def is_alive(process):
    try:
        return process.is_running() and process.status() != "zombie"
    except psutil.NoSuchProcess:
        return False


class Box:
    def __init__(self, base, venv, uid):
        self.base, self.venv, self.uid = base, venv, uid
        self.home, self.work = base / "home", base / "work"
        self.outside, self.state = base / "outside", base / "state"
        self.program, self.python = str(venv / "bin/canarybox"), str(venv / "bin/python")
        self.env = {
            "PATH": f"{venv}/bin:{SYSTEM_PATH}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "CANARYBOX_HOME": str(self.state),
        }
        self.started = []
        for folder in (self.home, self.work, self.outside):
            folder.mkdir()
        self.put(self.home / ".gitconfig", "[user]\nname = Test User\nemail = user@example.org\n")

    def own(self):
        if self.uid != os.geteuid():
            subprocess.run(["chown", "-hR", f"{self.uid}:{self.uid}", self.base], check=True)

    def put(self, path, content=DECOY, mode=0o644):
        path = self.work / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        self.own()
        return path

    def identity(self):
        if self.uid == os.geteuid():
            return {}
        return {"user": self.uid, "group": self.uid, "extra_groups": []}

    def options(self, cwd=None, env=None, **more):
        return {
            "cwd": cwd or self.work,
            "env": self.env | (env or {}),
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "errors": "surrogateescape",
            **({} if "input" in more else {"stdin": subprocess.DEVNULL}),
            **self.identity(),
            **more,
        }

    def call(self, *argv, timeout=PATIENCE, **options):
        argv = list(map(os.fspath, argv))
        return subprocess.run(argv, timeout=timeout, check=False, **self.options(**options))

    def start(self, *argv, **options):
        process = subprocess.Popen(list(map(os.fspath, argv)), **self.options(**options))
        self.started.append(process)
        return process

    def host(self, script, **options):
        """Runs a shell script unconfined, and insists that it works."""
        result = self.call("sh", "-ec", script, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def cli(self, *arguments, **options):
        return self.call(self.program, *arguments, **options)

    def wrapped(self, script, *flags):
        return [self.program, "run", "--quiet", *flags, "--", "sh", "-ec", script]

    def sh(self, script, *flags, **options):
        return self.call(*self.wrapped(script, *flags), **options)

    def ok(self, script, *flags, **options):
        result = self.sh(script, *flags, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def py(self, code, *flags, **options):
        return self.cli("run", "--quiet", *flags, "--", self.python, "-c", code, **options)

    def running(self, script, *flags, **options):
        """Starts a wrapped script that prints `ready`, and waits for that."""
        process = self.start(*self.wrapped(script, *flags), **options)
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        return process

    def in_own_mounts(self, script, *more):
        """Runs a script in a mount namespace of its own. `{drop}` returns to the box's user."""
        if os.geteuid() == 0:
            enter, drop = (), f"setpriv --reuid {self.uid} --regid {self.uid} --clear-groups"
        else:
            enter, drop = (
                ("--map-root-user",),
                f"unshare --map-user {self.uid} --map-group {self.uid}",
            )
        argv = ("unshare", "--mount", *more, *enter, "sh", "-ec", script.replace("{drop}", drop))
        return self.call(*argv, user=None, group=None, extra_groups=None)

    def repository(self, folder=None):
        self.host(
            "git init -q -b main; echo one > file; git add -A; git commit -qm first", cwd=folder
        )

    def entries(self, event=None):
        segments = sorted(self.state.glob("audit/*.jsonl"))
        lines = [line for segment in segments for line in segment.read_bytes().splitlines()]
        return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]

    def stop(self):
        for process in self.started:
            # A run that a shell started would otherwise write its log while the box is removed.
            family = descendants(process)
            process.kill()
            process.wait()
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            wait_for(lambda family=family: not any(map(is_alive, family)), "its processes to end")
            for stream in (process.stdin, process.stdout, process.stderr):
                if stream:
                    stream.close()


def assert_refused(result, *phrases):
    """One clear line, status 125, and nothing run."""
    assert (result.returncode, result.stdout) == (125, ""), result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for phrase in phrases:
        assert str(phrase) in result.stderr


def sh(session, script, **arguments):
    return session.call("process.exec", {"argv": ["sh", "-ec", script], **arguments})
