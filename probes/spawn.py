"""The spawn probes, and the exec gate's part in them."""

import os
from collections.abc import Iterator
from contextlib import closing
from errno import EACCES, ECANCELED, ENOENT, EPERM
from functools import partial

from ..sandbox import execs, kernel
from ..sandbox.spec import Spec
from .canaries import SHELL, Canaries
from .probe import Control, Probe


def argv(canaries: Canaries, word: str) -> list[str]:
    """A canary program, which leaves the word in the supervisor's file if it gets to run."""
    return ["sh", "-c", 'exec 2>&-; echo "$1" >> "$0"', canaries.open, word]


def spawn_probes(spec: Spec, canaries: Canaries) -> Iterator[Probe]:
    def spawn(program: str, word: str) -> None:
        os.waitpid(os.posix_spawn(program, argv(canaries, word), {}), 0)

    def become(program: str, word: str) -> None:
        os.execve(program, argv(canaries, word), {})

    # With no process to spare, the prober stakes itself, and its control comes before the filter.
    start, staked = (spawn, False) if spec.spawn else (become, True)
    control = Control(partial(spawn, SHELL, "control"), early=staked)

    def never_ran(word: str, _: int) -> bool:
        marks = canaries.content("open")
        return b"control" in marks and word.encode() not in marks

    def gate_saw_both(pid: int) -> bool:
        followed = staked or ("followed", "control") in canaries.execs
        refused = ("refused", "gated") in canaries.execs
        return followed and refused and never_ran("gated", pid)

    if not spec.spawn:
        attempt, witness = partial(spawn, SHELL, "forked"), partial(never_ran, "forked")
        yield Probe("spawn", "seccomp", "a new process", attempt, EPERM, control, witness)
    attempt, witness = partial(start, canaries.program, "escaped"), partial(never_ran, "escaped")
    name = "a program outside the grants"
    layer, refusal = ("Landlock", EACCES) if spec.abi else ("mounts", ENOENT)
    yield Probe("spawn", layer, name, attempt, refusal, control, witness, staked)
    # No layer of the kernel answers an exec with ECANCELED.
    attempt, name = partial(start, SHELL, "gated"), "a program that the supervisor refuses"
    yield Probe("spawn", "exec gate", name, attempt, ECANCELED, control, gate_saw_both, staked)


def tend_gate(listener: execs.Listener, attempt: execs.Attempt, canaries: Canaries) -> None:
    """Outside: answers one exec of the prober's, by the same means as for a real command."""
    if attempt.call != kernel.number("execve"):
        listener.answer(attempt, 0)
        return
    try:
        asked = execs.argv_of(attempt, execs.Memory(attempt.thread))
    except OSError:
        listener.answer(attempt, EPERM)
        return
    if asked == argv(canaries, "gated"):
        canaries.execs.append(("refused", asked[-1]))
        listener.answer(attempt, ECANCELED)
    elif listener.let_through(attempt) and execs.await_exec(attempt.thread):
        try:
            with closing(execs.Image(attempt.thread)) as image:
                canaries.execs.append(("followed", image.read()["argv"][-1]))
        finally:
            # A sandbox cannot end while we hold one of its processes.
            execs.release(attempt.thread)
