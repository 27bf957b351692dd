"""Which of the kernel's layers this host gives, found by trying them."""

import errno
import os

from . import kernel, landlock
from .errors import LayerError
from .spec import KINDS, OWN


def available() -> tuple[int, tuple[str, ...], str]:
    """Landlock's ABI or 0, the kinds of namespace, and for what is missing the cause and fix."""
    kernel.check_machine()
    kinds, missing = namespace_kinds()
    try:
        abi = landlock.abi()
    except LayerError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        if not kinds:
            cause = f"{error.cause}, and neither are namespaces"
            raise LayerError(error.layer, cause, f"{error.fix}. {missing}") from error
        return 0, kinds, ". ".join(filter(None, (f"Landlock is {error.cause}", error.fix, missing)))
    if abi < landlock.REFER_ABI and kinds:
        cause = "This Landlock would fail every move of a file to another folder. Use Linux 5.19"
        return 0, kinds, ". ".join(filter(None, (cause, missing)))
    return abi, kinds, missing


def namespace_kinds() -> tuple[tuple[str, ...], str]:
    error = obstacle(kernel.CLONE_NEWUSER)
    if not error:
        return KINDS, ""
    from .namespaces import advice

    cause = f"cannot be created ({os.strerror(error.errno or 0)})"
    # Another error, such as a lack of memory, says nothing lasting about the host.
    if os.path.isdir(OWN) or not (fix := advice(error)):
        raise LayerError("namespaces", cause, advice(error))
    # Root needs no user namespace to make the others.
    is_able = os.geteuid() == 0 and not obstacle(0)
    kinds = tuple(kind for kind in KINDS if is_able and kind != "user")
    return kinds, f"User namespaces {cause}. {fix}"


def obstacle(flags: int) -> OSError | None:
    """Has a child use a capability, since AppArmor allows a user namespace and denies those."""
    try:
        # These flags contradict each other. A filter that fakes success would derail what follows.
        kernel.syscall("clone", flags | kernel.CLONE_THREAD)
    except OSError:
        pass
    else:
        from .namespaces import IN_A_CONTAINER

        cause = "the kernel reported success and made none"
        raise LayerError("namespaces", cause, IN_A_CONTAINER)
    try:
        child = kernel.call_in_child(kernel.libc.unshare, kernel.CLONE_NEWUTS, flags)
    except OSError as error:
        return error
    return OSError(errno.EPERM, "") if os.waitpid(child, kernel.WALL)[1] else None
