"""Restrictions that programs report in misleading words."""

import os
import re
from collections.abc import Iterator

from ...sandbox.git import enclosing
from ...sandbox.paths import parent, within
from ..wrap.evidence import Evidence
from .paths import Paths
from .verdict import Grant
from .withheld import withheld

SANDBOXES = {"bwrap", "unshare", "firejail", "nsjail", "chrome-sandbox", "codex-linux-sandbox"}
NO_NAMESPACE = re.compile(
    r"^bwrap: |unshare failed|No usable sandbox|(?:create|creating|move to) (?:a )?new namespace",
    re.IGNORECASE | re.MULTILINE,
)
NO_FORK = re.compile(r"\bfork\b|Operation not permitted|EPERM")
NO_SHARED_FOLDER = re.compile(r"SemLock|createTemp(?:File|Directory)|/dev/shm")
NO_RESOLVER = re.compile(r"EAI_AGAIN|Temporary failure in name resolution|Could not resolve host")


def hints(evidence: Evidence, paths: Paths, errors: str) -> Iterator[str]:
    calls = filter(None, (evidence.first, *evidence.failed))
    programs = [str(call.facts.get("program") or call.spelled.get("program")) for call in calls]
    if NO_NAMESPACE.search(errors) or not SANDBOXES.isdisjoint(map(os.path.basename, programs)):
        yield (
            "a program seems to start a sandbox of its own, and no flag allows new namespaces. "
            "Switch that program's sandbox off: it is confined already"
        )
    if not paths.spec.spawn and programs and parent(programs[0]).endswith("/shims"):
        yield (
            f"{programs[0]} is a shim, which has to start the real program, and --no-spawn stops "
            "that. Name the real one, as `pyenv which`, `rbenv which` or `asdf which` prints it"
        )
    elif not paths.spec.spawn and not evidence.denied and NO_FORK.search(errors):
        yield "under --no-spawn, each attempt to start a process fails as not permitted"
    if NO_RESOLVER.search(errors):
        yield (
            "there is no DNS inside. A program reaches a host only by the proxy in $https_proxy, "
            "and with --allow-host HOST"
        )
    if not paths.spec.namespaces and NO_SHARED_FOLDER.search(errors):
        yield (
            "without namespaces, only $TMPDIR is private. Python's multiprocessing needs "
            "--write /dev/shm, and Java needs -Djava.io.tmpdir=$TMPDIR"
        )
    above = enclosing(paths.spec.workspace) if "not a git repository" in errors else None
    if above and not within(paths.spec.home, above.worktree):
        top = Grant("write", above.worktree)
        yield f"the repository starts above the current folder. Run from its top, or add {top}"
    for bind in paths.spec.binds:
        if bind.writable and not bind.is_dir and not bind.device:
            folder = Grant("write", parent(bind.path))
            if not paths.judge(folder.value, "write").allowed or folder.value in paths.spec.private:
                danger = withheld(folder, paths)
                yield (
                    f"{bind.path} can only be written in place. A program that saves by renaming "
                    "a sibling over it needs "
                    + (f"all of {folder.value}, which {danger}" if danger else str(folder))
                )
