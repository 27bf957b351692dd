"""Runs every probe in the process that will become the command, and judges them outside."""

import select
from collections.abc import Callable, Sequence

from ..sandbox.channel import Channel
from ..sandbox.execs import Listener
from ..sandbox.handle import Sandbox
from ..sandbox.spec import Spec
from .canaries import Canaries
from .files import read_probes, write_probes
from .kernel import privilege_probes, process_probes, syscall_probes
from .network import network_probes
from .probe import Control, Outcome, Probe, judge, perform
from .proof import Result
from .spawn import spawn_probes, tend_gate

PATIENCE_MS = 60_000
# Spawn comes last: under --no-spawn, its failure replaces the probing process.
SOURCES = (
    *(read_probes, write_probes, network_probes, syscall_probes),
    *(process_probes, privilege_probes, spawn_probes),
)


def plan_probes(spec: Spec, canaries: Canaries) -> list[Probe]:
    sources = SOURCES
    if not spec.namespaces:
        from .bare import SOURCES as sources
    return [probe for source in sources for probe in source(spec, canaries)]


def attempt_all(probes: Sequence[Probe], channel: Channel, confine: Callable[[], None]) -> None:
    """Inside. Reports a control's and an attempt's outcome for each probe, and judges nothing."""
    early = {probe.control for probe in probes if probe.control.early}
    controls: dict[Control, Outcome] = {control: perform(control.act) for control in early}
    confine()
    outcomes: list[tuple[Outcome, Outcome]] = []
    for probe in probes:
        if probe.staked:
            channel.send("probed", outcomes)
            outcomes = []
        attempt = perform(probe.attempt)
        if probe.control not in controls:
            controls[probe.control] = perform(probe.control.act)
        outcomes.append((controls[probe.control], attempt))
    channel.send("probed", outcomes)


def judge_all(probes: Sequence[Probe], canaries: Canaries, sandbox: Sandbox) -> list[Result]:
    """Outside. The tenant waits meanwhile, so the witnesses see the process that will exec."""
    sandbox.wait_ready()
    outcomes: list[tuple[Outcome | None, Outcome | None]] = []
    poller, listener = select.poll(), None
    poller.register(sandbox.tenancy, select.POLLIN)
    while len(outcomes) < len(probes):
        ready = dict(poller.poll(PATIENCE_MS))
        if listener and (mask := ready.get(listener.fileno(), 0)) & ~select.POLLHUP:
            if attempt := listener.receive(mask):
                tend_gate(listener, attempt, canaries)
            continue
        match sandbox.from_tenant() if ready else None:
            case ("execs",):
                (sandbox.held["execs"],) = sandbox.tenancy.descriptors
                listener = Listener(sandbox.held["execs"])
                poller.register(listener, select.POLLIN)
            case ("probed", batch):
                outcomes += batch
            case _:
                outcomes += [(None, None)] * (len(probes) - len(outcomes))
    pid = sandbox.tenant = sandbox.tenancy.sender
    return [judge(probe, *pair, pid) for probe, pair in zip(probes, outcomes, strict=True)]
