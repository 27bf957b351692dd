"""SIGKILL for each of the four processes, at random moments of its life."""

import os
import select
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
from harness import PATIENCE
from stress.scale import scaled
from stress.trial import Application

from canarybox.sandbox import kernel

ROLES = ("supervisor", "helper", "init", "command")
# The longest wait before a kill. It shrinks whenever the victim ends first.
LONGEST_WAIT = {"supervisor": 0.4, "helper": 0.15, "init": 0.15, "command": 0.15}


def family(pid):
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from family(int(child))


def role_of(pid, supervisor):
    inside = numbers(pid)[len(numbers(supervisor)) :]
    if not inside:
        return "supervisor" if pid == supervisor else "helper"
    return {"1": "init", "2": "command"}.get(inside[0])


def numbers(pid):
    """Its PID in each namespace, from the outermost in."""
    status = Path(f"/proc/{pid}/status").read_text()
    return status.partition("NSpid:")[2].partition("\n")[0].split()


def find(role, process, chance):
    """A pidfd, or None if the supervisor ends before there is such a process."""
    while process.poll() is None:
        with suppress(OSError):
            if found := [pid for pid in family(process.pid) if role_of(pid, process.pid) == role]:
                return kernel.pidfd_open(chance.choice(found))
        time.sleep(0.001)
    return None


def kill(victim, seconds):
    """Whether it lived long enough."""
    if victim is None:
        return False
    try:
        if select.select([victim], [], [], seconds)[0]:
            return False
        kernel.syscall("pidfd_send_signal", victim, signal.SIGKILL, None, 0)
    except ProcessLookupError:
        return False
    finally:
        os.close(victim)
    return True


@pytest.mark.parametrize("role", ROLES)
def test_a_wrapped_run_fails_closed_and_leaves_nothing(each_users_trial, chance, role):
    trial, left, longest = each_users_trial, scaled(3, 75), LONGEST_WAIT[role]
    while left:
        process = trial.box.start(*trial.wrapped(job := trial.job()))
        is_hit = kill(find(role, process, chance), chance.uniform(0, longest))
        left, longest = left - is_hit, longest * (1.05 if is_hit else 0.8)
        _, errors = process.communicate(timeout=PATIENCE)
        assert "Traceback" not in errors, errors
        assert process.returncode in (0, 125, 137, -signal.SIGKILL), errors
        assert trial.has_finished(job) or process.returncode, errors
        assert errors.startswith("canarybox: ") or process.returncode != 125
        trial.assert_no_process_is_left()
    trial.box.call(*trial.wrapped(trial.job()))
    trial.assert_clean(every_call_ended=role != "supervisor")


@pytest.mark.parametrize("role", ROLES[1:])
def test_an_application_goes_on_and_leaks_nothing(trial, chance, role):
    application, left = Application(trial.box), scaled(6, 125)
    application("open")
    while left:
        reuse, job = chance.random() < 0.5, trial.job()
        application.send("call", reuse, "process.exec", {"argv": job})
        left -= kill(find(role, application.process, chance), chance.uniform(0, 0.05))
        answer = application.receive()
        assert answer["status"] in ("ok", "error", "denied"), answer
        assert trial.has_finished(job) or answer["status"] != "ok"
        trial.assert_recovers(application, reuse)
    application.close()
    application.leave()
    trial.assert_clean()


def test_a_killed_application_takes_its_sandboxes_along(trial, chance):
    for _ in range(scaled(3, 75)):
        application = Application(trial.box)
        application("open")
        if chance.random() < 0.7:
            trial.assert_recovers(application, reuse=True)
        for _ in range(20):
            application.send("call", chance.random() < 0.5, "process.exec", {"argv": trial.job()})
        assert kill(kernel.pidfd_open(application.pid), chance.uniform(0, 0.2))
        application.leave()
        trial.assert_no_process_is_left()
    trial.box.call(*trial.wrapped(trial.job()))
    trial.assert_clean(every_call_ended=False)
