"""PID 1 of a sandbox.

It exists because the kernel ends a PID namespace with its first process, and hands that process
every orphan. It builds the root, forks the tenant, which becomes the command, and stays behind to
reap, to relay signals, to keep the deadline and to watch the guarded paths. In a bare sandbox it is
an ordinary process that adopts the orphans, and ends them one by one.

It is a fork of the supervisor, so the command must not see into it. It closes every descriptor of
the supervisor's, stays outside the command's Landlock domain, keeps a capability that the command
lacks, is not dumpable, and is absent from the command's /proc.
"""

import _socket
import fcntl
import os
import resource
import select
import sys
import termios
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, NoReturn

from . import kernel, landlock, namespaces, plan, privileges, seccomp
from . import signals as signal
from .channel import Channel
from .errors import LayerError
from .family import descendants
from .handle import DISMISSAL, GRACE_SECONDS, Ending, starts_with_keys
from .mounts import build_root
from .spec import Spec
from .standard_input import reopen_read_only
from .watch import Watch

# Runs in the process that becomes the command. It gets a channel to the supervisor, and a
# function that applies every restriction that is left.
Tenant = Callable[[Channel, Callable[[], None]], None]
FAILED = 125
AWAITED = (signal.SIGCHLD, signal.SIGIO, signal.SIGALRM, DISMISSAL)
EVERY_SIGNAL = signal.valid_signals()


class Launch(NamedTuple):
    spec: Spec
    filters: list[bytes]
    mounts: Sequence[plan.Step]
    tenant: Tenant
    terminal: Sequence[int] = ()  # the standard streams that a private terminal replaces
    trees: Mapping[str, int] = {}


def run_reporting(channel: Channel, layer: str, work: Callable[[], None]) -> NoReturn:
    """A forked process must never return into the supervisor's code, whatever happens."""
    try:
        work()
    except LayerError as error:
        channel.send("failed", error.layer, error.cause, error.fix)
    except OSError as error:
        channel.send("failed", layer, str(error), namespaces.advice(error))
    except BaseException as error:
        channel.send("failed", layer, repr(error), "")
    finally:
        os._exit(FAILED)


def main(launch: Launch, control: Channel, tenancy: Channel) -> None:
    spec = launch.spec
    signal.pthread_sigmask(signal.SIG_BLOCK, EVERY_SIGNAL)
    privileges.die_with_parent(signal.SIGKILL if spec.namespaces else DISMISSAL)
    kernel.close_all_but([control.fileno(), tenancy.fileno(), *launch.trees.values()])
    # Out of the caller's session, nothing inside can signal its jobs or take over its terminal.
    os.setsid()
    # A supervisor that died before the parent-death signal was set shows as a closed channel.
    if control.receive() != ("mapped",):
        return
    # Opened through the host's /proc, so that the sandbox's never learns of this process.
    mount_table = os.open("/proc/self/mountinfo", os.O_RDONLY)
    with ExitStack() as afterwards:
        held = build(launch, afterwards) if spec.namespaces else build_bare(spec, afterwards)
        afterwards.callback(end_all)
        ending = host(launch, control, tenancy, held, mount_table)
    control.send("ended", *ending)


def build(launch: Launch, afterwards: ExitStack) -> dict[str, int]:
    # From the pivot on, an import would read a tree that someone else may have prepared.
    sys.meta_path.clear()
    namespaces.raise_loopback()
    afterwards.callback(reopen_read_only())
    return build_root(plan.with_masks(launch.mounts, launch.spec), launch.trees)


def build_bare(spec: Spec, afterwards: ExitStack) -> dict[str, int]:
    from .bare.scratch import furnished

    privileges.adopt_orphans()
    listeners = afterwards.enter_context(furnished(spec))  # which may import
    sys.meta_path.clear()
    return listeners


def host(
    launch: Launch, control: Channel, tenancy: Channel, held: dict[str, int], mount_table: int
) -> Ending:
    terminal = None
    if launch.terminal:
        held["terminal"], terminal = open_terminal(launch.terminal)
    privileges.lock()

    command = kernel.fork()
    if command == 0:
        kernel.close_all_but([tenancy.fileno()])
        run_reporting(
            tenancy, "tenant", lambda: launch.tenant(tenancy, lambda: confine(launch, tenancy))
        )
    tenancy.close()
    os.setpgid(command, command)
    if terminal is not None and starts_with_keys(launch.terminal):
        # Left to a message from the supervisor, this could come after the first Ctrl-C.
        os.tcsetpgrp(terminal, command)
    # The command alone holds its streams, so a reader sees their end when it closes them.
    os.closerange(0, 3)
    # Each watched folder takes a descriptor.
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    watch = Watch(launch.spec)
    privileges.become_init()
    control.send("ready", list(held), descriptors=list(held.values()))
    for descriptor in held.values():
        os.close(descriptor)
    return Init(command, control, terminal).serve(watch, mount_table)


def signal_all(number: int) -> None:
    # Anywhere but in a PID namespace of our own, -1 would be every process of this user.
    for pid in [-1] if os.getpid() == 1 else [pid for pid, _ in descendants(os.getpid())]:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def end_all() -> None:
    with suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            signal_all(signal.SIGKILL)
            os.wait()


def open_terminal(streams: Sequence[int]) -> tuple[int, int]:
    master, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for stream in streams:
        os.dup2(terminal, stream)
    return master, terminal


def confine(launch: Launch, tenancy: Channel) -> None:
    spec = launch.spec

    def filter_calls() -> None:
        listener = seccomp.load(launch.filters)
        # A kernel that only pretends answers 0, which is standard input. The probes will tell.
        if listener:
            tenancy.send("execs", descriptors=[listener])
            os.close(listener)

    def restrict() -> None:
        if not spec.namespaces:
            privileges.die_with_parent()
            ports = {landlock.CONNECT_TCP: spec.calls, landlock.BIND_TCP: spec.serves}
            landlock.restrict(spec.rules, spec.abi, ports)
        elif spec.abi:
            # With no rule on ports, since a command may use any of its own loopback.
            landlock.restrict(plan.landlock_rules(spec), spec.abi)

    steps: list[tuple[str, Callable[[], None]]] = [
        ("Landlock", restrict),
        ("privileges", privileges.drop),
        ("seccomp", filter_calls),
    ]
    for layer, step in steps:
        try:
            step()
        except OSError as error:
            raise LayerError(layer, f"cannot be applied ({error.strerror})") from error
    # Python changed these three at start-up, and exec would keep the two that it ignores.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def lend_socket(family: int, asker: Channel) -> None:
    try:
        made = _socket.socket(family)
    except OSError as error:
        asker.send("failed", error.errno, error.strerror)
    else:
        asker.send("socket", descriptors=[made.fileno()])
        made.close()
    asker.close()


class Init:
    def __init__(self, command: int, control: Channel, terminal: int | None) -> None:
        self.command, self.control, self.terminal = command, control, terminal
        self.status: int | None = None
        self.started = False
        self.overdue = False
        self.done = False

    def serve(self, watch: Watch, mount_table: int) -> Ending:
        signals = kernel.signalfd(AWAITED)
        poller = select.poll()
        poller.register(self.control, select.POLLIN)
        poller.register(signals, select.POLLIN)
        # The mount table tells of a dropped mount before the rename that drops it has finished.
        poller.register(mount_table, select.POLLPRI)
        breached = watch.breached()
        while not (self.done or breached):
            ready = {descriptor for descriptor, _ in poller.poll()}
            # The command can send these too. A forged alarm would only end its own run.
            caught = {number for number, _ in kernel.read_signals(signals)}
            if self.control.fileno() in ready:
                self.obey(self.control.receive())
            if mount_table in ready or signal.SIGIO in caught:
                breached = watch.breached()
            if signal.SIGALRM in caught:
                self.expire()
            self.reap()
            self.done |= DISMISSAL in caught

        end_all()
        # Until a command has started, whatever changed was the user's own doing.
        breaches = watch.settle(breached) if self.started else ()
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = round(used.ru_utime + used.ru_stime, 3)
        usage = {"cpu_seconds": seconds, "peak_memory": used.ru_maxrss << 10}
        return Ending(self.status, self.overdue, breaches, usage)

    def obey(self, message: tuple[object, ...]) -> None:
        match message:
            case ("signal", int(number), str(reach) | int(reach)):
                self.signal(number, reach)
            case ("socket", int(family)):
                lend_socket(family, Channel(_socket.socket(fileno=self.control.descriptors[0])))
            case ("start",):
                self.started = True
            case ("deadline", float(seconds)):
                # Kept here, a deadline holds while the supervisor is stopped or stuck on output.
                signal.setitimer(signal.ITIMER_REAL, seconds, GRACE_SECONDS)
            case ("foreground",) if self.terminal is not None:
                with suppress(OSError):
                    os.tcsetpgrp(self.terminal, self.command)
            case _:
                self.done = True

    def signal(self, number: int, reach: str | int) -> None:
        if reach == "all":
            signal_all(number)
            return
        named = {"command": self.command, "group": -self.command}
        with suppress(ProcessLookupError):
            os.kill(named[reach] if isinstance(reach, str) else reach, number)

    def expire(self) -> None:
        self.done, self.overdue = self.overdue, True
        self.signal(signal.SIGTERM, "all")
        self.signal(signal.SIGCONT, "all")

    def reap(self) -> None:
        while self.status is None and (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            pid, status = child
            if pid == self.command and os.WIFSTOPPED(status):
                self.control.send("stopped", os.WSTOPSIG(status))
            elif pid == self.command:
                self.status, self.done = status, True
