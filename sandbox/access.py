"""What a spec lets a command do with one path."""

from typing import Literal, NamedTuple

from .paths import nearest
from .spec import Spec

Level = Literal["write", "read", "protected", "hidden", "private", "outside"]


class Access(NamedTuple):
    level: Level
    because: str | None  # the grant, guard or private folder that decides


def access(spec: Spec, real: str) -> Access:
    """`real` is absolute and free of symlinks."""
    if top := nearest(real, {*(mask.path for mask in (*spec.hidden, *spec.sealed)), *spec.absent}):
        return Access("hidden", top)
    if top := nearest(real, spec.vacant):
        return Access("protected", top)
    binds = {bind.path: bind for bind in spec.binds}
    # In a bare sandbox, what is protected in a hidden folder has no bind.
    top = nearest(real, {*binds, *spec.private, *spec.protected})
    if top is None or (top in spec.private and top not in binds):
        return Access("private" if top else "outside", top)
    if top in spec.protected:
        return Access("protected", top)
    return Access("write" if binds[top].writable else "read", top)
