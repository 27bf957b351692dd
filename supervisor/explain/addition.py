"""From what a command wanted to the smallest policy addition, as YAML."""

import os
from collections import defaultdict
from collections.abc import Iterator

import yaml

from ...sandbox.paths import lineage, nearest, parent, within
from ..text import printable
from ..wrap.evidence import Evidence
from .footer import denied
from .hosts import judge_host, listening_ports, refused_host
from .verdict import Grant, Verdict
from .wants import Want, Wants
from .withheld import withheld

KEYS = ("read", "write", "allow_socket", "allow_host")
SIBLINGS = 3  # the fewest that are worth their folder
SEARCHED = 3  # a name that is looked for in this many folders is being searched for
MOST_WITHHELD = 50
HEADING = (
    "What the command wanted and was refused. Review each line before you use it:",
    "a hostile command chooses what it wants.",
)


class Addition:
    def __init__(self, wants: Wants, evidence: Evidence, succeeded: bool) -> None:
        self.wants, self.evidence, self.succeeded = wants, evidence, succeeded
        self.paths, self.loaded = wants.paths, evidence.wrapper.loaded
        self.withheld: dict[str, str] = {}
        grants = set()
        for verdict in {*self.files(), *self.hosts()}:
            if not verdict.grant:
                self.withheld[verdict.subject] = f"is {verdict.reason(self.loaded)}"
            elif danger := withheld(verdict.grant, self.paths):
                self.withheld[verdict.grant.value] = danger
            else:
                grants.add(verdict.grant)
        self.grants = uncovered(self.merged(uncovered(grants)))

    def files(self) -> Iterator[Verdict]:
        wanted = [want for want in self.wants.refused if not self.is_noise(want)]
        above = {step for want in wanted for step in lineage(parent(want.verdict.subject))}
        made = {want.verdict.subject for want in wanted if want.need == "mkdir"}
        for verdict, need in wanted:
            # A folder that was only passed on the way down is there once its contents are.
            if need in ("look", "mkdir") and verdict.subject in above:
                continue
            # `os.makedirs` looks upwards from its aim, and fails to make the first absent folder.
            is_aim = (
                need == "look" and nearest(verdict.subject, made) and os.path.isdir(verdict.subject)
            )
            yield self.paths.judge(verdict.subject, "write") if is_aim else verdict

    def is_noise(self, want: Want) -> bool:
        path = want.verdict.subject
        if want.need != "look":
            return False
        is_search = len(self.wants.sought[os.path.basename(path)]) >= SEARCHED
        return path in self.wants.remade or (is_search and self.succeeded)

    def hosts(self) -> Iterator[Verdict]:
        for entry in self.evidence.connections.values():
            yield refused_host(self.loaded.policy, entry)
        for port in listening_ports():
            if self.wants.ports.get(port) is False:
                verdict = judge_host(self.loaded.policy, "localhost", port)
                if not verdict.allowed:
                    yield verdict

    def merged(self, grants: set[Grant]) -> set[Grant]:
        """Adds each folder that was wanted almost whole, from the deepest up."""
        families: dict[Grant, set[str]] = defaultdict(set)
        for key, value in grants:
            if key in ("read", "write"):
                families[Grant(key, parent(value))].add(value)
        folders = {
            folder
            for folder, members in families.items()
            if folder not in grants
            and len(members) >= SIBLINGS
            and not within(self.paths.spec.workspace, folder.value)
            and is_mostly(folder.value, members)
            and not withheld(folder, self.paths)
        }
        return self.merged(grants | folders) if folders else grants

    def text(self) -> str:
        policy = {key: sorted(value for k, value in self.grants if k == key) for key in KEYS}
        body: str = yaml.safe_dump(
            {key: values for key, values in policy.items() if values},
            sort_keys=False,
            allow_unicode=True,
            width=1 << 20,
        )
        heading = HEADING if self.grants else ("Nothing to add.",)
        return comments(heading) + body + comments(tuple(self.notes()))

    def notes(self) -> Iterator[str]:
        left = [f"{subject} {why}" for subject, why in sorted(self.withheld.items())]
        left += [denied(call, self.paths.spec) for call in self.evidence.denied.values()]
        if left:
            yield "Wanted too, and withheld:"
        yield from (f"  {line}" for line in left[:MOST_WITHHELD])
        if len(left) > MOST_WITHHELD:
            yield f"  and {len(left) - MOST_WITHHELD} more"
        if self.wants.overflowed:
            yield "The command was refused more paths than are kept, so this is incomplete."
        if self.grants and not self.succeeded:
            yield "The command failed, and may want more once it has these."


def comments(lines: tuple[str, ...]) -> str:
    return "".join(f"# {printable(line)}\n" for line in lines)


def is_mostly(folder: str, members: set[str]) -> bool:
    """Whether the members hold three quarters of the folder's files."""
    wanted = sum(1 if os.path.isfile(it) else files_in(it, 10_000) for it in members)
    return files_in(folder, 2 * wanted) * 3 <= wanted * 4


def files_in(folder: str, enough: int) -> int:
    count = 0
    for _, _, names in os.walk(folder):
        if (count := count + len(names)) > enough:
            break
    return count


def uncovered(grants: set[Grant]) -> set[Grant]:
    """Without those that another one includes."""

    def is_covered(grant: Grant) -> bool:
        if grant.key not in ("read", "write"):
            return False
        wider = {Grant(key, step) for key in (grant.key, "write") for step in lineage(grant.value)}
        return not grants.isdisjoint(wider - {grant})

    return {grant for grant in grants if not is_covered(grant)}
