"""What a sandbox does with a path, which rule decides that, and which grant would change it."""

import os
from collections.abc import Iterator
from functools import cached_property

from ...sandbox.access import Levels
from ...sandbox.paths import lineage, nearest, parent, trace, within
from ...sandbox.patterns import expand_for
from ...sandbox.plan import DEVICE_LINKS, DEVICES
from ...sandbox.scan import is_dotenv
from ...sandbox.spec import OWN, Request, Spec
from ...sandbox.system import host_sockets, is_socket, is_system, world_readable
from .verdict import Grant, Verdict

OWN_WRITABLE = {*(f"/dev/{name}" for name in (*DEVICES, "pts")), *DEVICE_LINKS}
OWN_READABLE = ("/proc", OWN)
SHOWN = ("read", "write", "protected")


def existing(path: str) -> str:
    """The path, or the nearest folder above it that exists. Only such a one can be granted."""
    return next(filter(os.path.exists, lineage(path)), "/")


class Paths:
    def __init__(self, spec: Spec, request: Request) -> None:
        self.spec, self.request = spec, request
        self.levels = Levels(spec)
        self.binds = self.levels.binds
        self.censored = {mask.path for mask in spec.hidden if mask.text}
        self.secret = [os.path.realpath(path) for path in request.secret]
        self.trusted = [os.path.realpath(path) for path in (*request.trusted, *request.code)]
        self.protect_rules = {
            trace(self.absolute(given))[0]: Grant("protect", given) for given in request.protect
        }
        self.rules = {
            trace(self.absolute(given))[0]: Grant(key, given)
            for key, paths in (("read", request.read), ("write", request.write))
            for given in paths
        }

    def absolute(self, given: str) -> str:
        return os.path.join(self.spec.workspace, os.path.expanduser(given))

    @cached_property
    def hide_rules(self) -> dict[str, Grant]:
        return {
            trace(match)[0]: Grant("hide", given)
            for given, matches in expand_for(self.request, self.request.hide).matches.items()
            for match in matches
        }

    @cached_property
    def ways(self) -> set[str]:
        """The folders that exist inside if only because something else is mounted in them."""
        spec = self.spec
        tops = (*self.binds, *spec.private, *spec.kept, *spec.links, *spec.files, "/dev/null")
        return {"/", *(step for top in tops for step in lineage(top))}

    @cached_property
    def sockets(self) -> set[str]:
        return host_sockets()

    def judge(self, path: str, act: str) -> Verdict:
        """`path` is absolute. It need not exist."""
        plain = "/" + os.path.normpath(path).lstrip("/")
        # These are judged as spelled, since on the host they lead into our own process.
        is_own = nearest(plain, (*OWN_WRITABLE, *OWN_READABLE))
        real, links = (plain, {}) if is_own else trace(path)
        verdict = self.judge_real(real, act)
        lost = next((link for link in links if not self.shows(link)), None)
        if not lost or not (verdict.allowed or verdict.grant):
            return verdict
        if verdict.allowed:
            cause = f"reached through the symlink {lost}, which is outside the sandbox's grants"
            key = "write" if act == "write" or verdict.kind == "write" else "read"
            verdict = Verdict(real, act, False, "outside", cause, None, Grant(key, existing(real)))
        assert verdict.grant
        return verdict._replace(grant=self.respelled(verdict.grant, plain, links))

    def shows(self, link: str) -> bool:
        return link in self.spec.links or self.levels.of(link).level in SHOWN

    def respelled(self, grant: Grant, path: str, links: dict[str, str]) -> Grant:
        """A grant brings along the symlinks in its spelling, so it must name the lost one."""
        for link, text in links.items():
            if not (self.shows(link) and within(path, link)):
                break
            path = os.path.normpath(os.path.join(parent(link), text) + path[len(link) :])
        spellings = (step for step in lineage(path) if trace(step)[0] == grant.value)
        return grant._replace(value=next(spellings, grant.value))

    def judge_real(self, real: str, act: str) -> Verdict:
        def verdict(
            allowed: bool, kind: str, cause: str, rule: Grant | None = None, on: str | None = None
        ) -> Verdict:
            grant = Grant("allow_socket" if kind == "socket" else act, on) if on else None
            return Verdict(real, act, allowed, kind, cause, rule, None if allowed else grant)

        level, top = self.levels.of(real)
        reading, there = act == "read", existing(real)
        if nearest(real, OWN_WRITABLE):
            return verdict(True, "own", "a device that every sandbox has")
        if not self.spec.namespaces and within(real, "/proc"):
            return verdict(reading, "own", "the host's, since there are no namespaces")
        if nearest(real, OWN_READABLE) or there == "/dev" == real:
            return verdict(reading, "own", "the sandbox's own, and read-only")
        if nearest(real, self.secret):
            return verdict(
                False,
                "hidden",
                "canarybox's state or a credential's source, hidden under any grant",
            )
        if real in self.spec.listeners:
            return verdict(True, "socket", "a host socket that is allowed", self.socket_rule(real))
        if hidden := nearest(real, self.hide_rules) if level == "hidden" else None:
            return verdict(False, "hidden", "hidden", self.hide_rules[hidden])
        if is_socket(real) and (level != "write" or real in self.sockets):
            return verdict(False, "socket", "a socket of the host", on=real)
        if level == "hidden" and top and is_dotenv(os.path.basename(top)):
            return verdict(False, "hidden", "hidden, as .env files are", on=top)
        if real in self.censored:
            cause = "read-only, and shown without the credentials in it"
            return verdict(reading, "protected", cause, on=real)
        if level == "hidden":
            return verdict(False, "hidden", "hidden, since it may hold a secret")
        if real in self.spec.files:
            return verdict(reading or level == "private", "own", "a file of the sandbox's own")
        if (kept := nearest(real, self.spec.kept)) and not (top and within(top, kept)):
            cause = f"in the sandbox's own lasting {kept}, which stands in for the host's"
            return verdict(not os.path.exists(real) or real == kept, "private", cause, on=there)
        if level in ("outside", "private"):
            if level == "private" and there in self.spec.private:
                return verdict(
                    True,
                    "private",
                    f"in the sandbox's own {top}, which starts empty and is gone at exit",
                )
            cause = "outside the sandbox's grants"
            if level == "private" and not reading and parent(real) in self.spec.private:
                cause += f", so a write goes to its own {top}, which is gone at exit"
            return verdict(False, "outside", cause, on=None if there == "/dev" else there)

        assert top
        rule = self.rules.get(top) or self.rule_over(top)
        if reading and self.is_roots_own(real, top):
            cause = "a system file that is not world-readable, and those are shut to root"
            return verdict(False, "system", cause, on=there)
        if not reading and level == "protected" and not self.spec.namespaces:
            cause = "protected, yet without namespaces a write succeeds, and then fails the run"
            can_lift = os.path.exists(top) and not nearest(real, self.trusted)
            return verdict(False, "protected", cause, on=top if can_lift else None)
        if not reading and level != "write" and nearest(real, self.trusted):
            return verdict(
                False, "protected", "the policy or canarybox's own code, read-only under any grant"
            )
        if level == "protected" and (guard := self.protect_rules.get(top)):
            return verdict(
                reading, "protected", "protected", guard, top if os.path.exists(top) else None
            )
        if level == "protected" and not (rule and rule.key == "read"):
            cause = "read-only, since programs on the host would run or obey it"
            return verdict(reading, "protected", cause, on=top if os.path.exists(top) else None)
        return verdict(reading or level == "write", level, self.shown_as(top, rule), rule, there)

    def rule_over(self, top: str) -> Grant | None:
        """`/` is granted as the folders in it."""
        return self.rules.get("/") if parent(top) == "/" else None

    def socket_rule(self, real: str) -> Grant | None:
        named = (path for path in self.request.sockets if trace(path)[0] == real)
        return next((Grant("allow_socket", path) for path in named), None)

    def is_roots_own(self, real: str, top: str) -> bool:
        def modes() -> Iterator[int]:
            for step in lineage(existing(real)):
                if within(step, top):
                    yield os.stat(step).st_mode

        bind = self.binds.get(top)  # a protected path that is absent has none
        return bool(bind and bind.public) and not all(map(world_readable, modes()))

    def shown_as(self, top: str, rule: Grant | None) -> str:
        how = "writable" if self.binds[top].writable else "read-only"
        if rule:
            return f"granted {how}"
        if top == self.spec.workspace:
            return f"in the workspace, and so {how}"
        if self.binds[top].writable:
            return f"in the workspace's git folder {top}, and so {how}"
        what = "the system folder" if is_system(top) or within(top, "/sys") else "the toolchain"
        return f"in {what} {top}, and so {how}"
