"""From a spec to a proven sandbox that waits for its action."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

from ...probes.canaries import Canaries
from ...probes.proof import Proof
from ...probes.trial import attempt_all, judge_all, plan_probes
from ...sandbox import launch, seccomp
from ...sandbox.channel import Channel
from ...sandbox.errors import CanaryboxError
from ...sandbox.init import Launch
from ...sandbox.plan import mount_steps, own_steps
from ...sandbox.spec import Spec
from .executor import Executor


class Blueprint:
    """What all sandboxes of one spec share, so that no fork has to work it out again."""

    def __init__(self, spec: Spec, home: str) -> None:
        self.spec, self.home = spec, home
        self.mounts = mount_steps(spec) if spec.namespaces else []
        self.filters = seccomp.filters(spec, home)


class Launching:
    """A sandbox on its way up. It forks, so this is for a process with one thread and no key."""

    def __init__(
        self, blueprint: Blueprint, terminal: Sequence[int] = (), as_sibling: bool = False
    ) -> None:
        spec, home, filters = blueprint.spec, blueprint.home, blueprint.filters
        with ExitStack() as undo:
            try:
                if not spec.namespaces:
                    from ...sandbox.bare.scratch import placed

                    spec = placed(spec)
                self.spec = spec
                # From Python 3.15, `enter_context` imports `inspect`, which each fork would carry.
                self.canaries = Canaries(f"{home}/canaries", spec)
                undo.callback(self.canaries.close)
                self.probes = plan_probes(spec, self.canaries)
                mounts = [*blueprint.mounts, *own_steps(self.canaries.binds)]
                plan = Launch(self.canaries.added_to(spec), filters, mounts, self.tenant, terminal)
                self.sandbox = launch.start(plan, as_sibling)
                undo.callback(self.sandbox.close)
            except OSError as error:
                raise CanaryboxError(f"cannot prepare a sandbox from {home}: {error}") from error
            self.undo = undo.pop_all()

    def tenant(self, channel: Channel, confine: Callable[[], None]) -> None:
        attempt_all(self.probes, channel, confine)
        Executor(channel, self.spec).serve()

    def prove(self) -> Proof:
        with self.canaries:
            return Proof(judge_all(self.probes, self.canaries, self.sandbox), self.spec)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo.close()
