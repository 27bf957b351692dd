"""Tells the import system where our own modules are, which a launch asks a hundred times.

Its general search tries every kind of module and archive first. That is 3% of a launch.
"""

import os
from _frozen_importlib import ModuleSpec  # `importlib.machinery` has both, a millisecond later
from _frozen_importlib_external import SourceFileLoader
from collections.abc import Sequence

PACKAGES = ("canarybox.sandbox.", "canarybox.probes.", "canarybox.supervisor.")


class Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not (path and name.startswith(PACKAGES)):
            return None
        stem = f"{path[0]}/{name.rpartition('.')[2]}"
        for file, folders in ((f"{stem}.py", None), (f"{stem}/__init__.py", [stem])):
            if os.access(file, os.F_OK):
                spec = ModuleSpec(name, SourceFileLoader(name, file), origin=file)
                spec.submodule_search_locations = folders
                spec.has_location, spec.cached = True, ""
                return spec
        return None
