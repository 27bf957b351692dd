"""Starting a log. It is built aside and then moved in, so a crash never leaves half of one."""

import os

from ..files import sync, write_synced
from .chain import FORMAT, Chain, body
from .files import FOLDER, HEAD, KEYS
from .head import sign_head
from .keys import SEED_BYTES, Key

_DRAFT, STAGED = "audit.draft", "audit.staged"


def stage(home: str, *first_entries: bytes) -> None:
    """Build a sealed log and its key file, ready for `install`."""
    draft = f"{home}/{_DRAFT}"
    for leftover in (draft, f"{home}/{STAGED}"):
        if os.path.exists(leftover):
            import shutil  # rare, and too slow to import for every run

            shutil.rmtree(leftover)
    os.mkdir(draft, 0o700)
    os.mkdir(f"{draft}/{FOLDER}", 0o700)

    # The first key signs one seal and is never stored.
    first, receipts = Key(os.urandom(SEED_BYTES)), Key(os.urandom(SEED_BYTES))
    second = first.successor()
    chain = Chain(f"{draft}/{FOLDER}")
    start = body("log_start", format=FORMAT, key=first.public, receipt_key=receipts.public)
    entries = chain.add([start, *first_entries])
    seal_line, seal = chain.add_seal(first, second)

    write_synced(chain.path, entries + seal_line, os.O_CREAT)
    write_synced(f"{chain.folder}/{HEAD}", sign_head(first.public, seal, second), os.O_CREAT)
    write_synced(f"{draft}/{KEYS}", second.seed + receipts.seed, os.O_CREAT)
    sync(chain.folder)
    sync(draft)
    os.rename(draft, f"{home}/{STAGED}")
    sync(home)


def install(home: str) -> None:
    """Move the staged log in. After a crash this can be called again."""
    staged = f"{home}/{STAGED}"
    if os.path.exists(f"{staged}/{KEYS}"):
        os.rename(f"{staged}/{KEYS}", f"{home}/{KEYS}")
        sync(home)
    os.rename(f"{staged}/{FOLDER}", f"{home}/{FOLDER}")
    os.rmdir(staged)
    sync(home)
    # The state folder may be as new as the log. Its parent need not be readable, though.
    if os.access(parent := os.path.dirname(home), os.R_OK):
        sync(parent)


def ensure_log(home: str) -> None:
    """Start a log where there has never been one. A key without a log is evidence of a loss."""
    folder = f"{home}/{FOLDER}"
    if os.path.exists(folder) and os.listdir(folder):
        return
    if not os.path.exists(f"{home}/{STAGED}/{FOLDER}"):
        if os.path.exists(f"{home}/{KEYS}"):
            return
        stage(home)
    install(home)
