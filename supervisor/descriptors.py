"""The limit on open files: the highest for us, and the caller's own for commands."""

import resource

_former: list[tuple[int, int]] = []  # the first is the caller's


def raise_descriptor_limit() -> None:
    """The gate holds a descriptor for each process inside. Only for a process that is all ours."""
    _former.append(limits := resource.getrlimit(resource.RLIMIT_NOFILE))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits[1:] * 2)


def restore_descriptor_limit(child: int) -> None:
    """A program that uses `select` fails on a descriptor past 1,023."""
    if _former:
        resource.prlimit(child, resource.RLIMIT_NOFILE, _former[0])
