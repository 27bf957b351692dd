"""What a spec lets a command do with one path."""

from typing import Literal, NamedTuple

from .paths import nearest
from .spec import Spec

Level = Literal["write", "read", "protected", "hidden", "private", "outside"]


class Access(NamedTuple):
    level: Level
    because: str | None  # the grant, guard or private folder that decides


class Levels:
    def __init__(self, spec: Spec) -> None:
        self.hidden = {*(mask.path for mask in (*spec.hidden, *spec.sealed)), *spec.absent}
        self.binds = {bind.path: bind for bind in spec.binds}
        self.vacant, self.private = set(spec.vacant), set(spec.private)
        self.protected = set(spec.protected)
        # In a bare sandbox, what is protected in a hidden folder has no bind.
        self.tops = {*self.binds, *self.private, *self.protected}

    def of(self, real: str) -> Access:
        """`real` is absolute and free of symlinks."""
        if top := nearest(real, self.hidden):
            return Access("hidden", top)
        if top := nearest(real, self.vacant):
            return Access("protected", top)
        top = nearest(real, self.tops)
        if top is None or (top in self.private and top not in self.binds):
            return Access("private" if top else "outside", top)
        if top in self.protected:
            return Access("protected", top)
        return Access("write" if self.binds[top].writable else "read", top)
