"""Finding known values in output, in the forms that ordinary programs print them in."""

import base64
import json
import re
from bisect import bisect_right
from collections.abc import Collection
from itertools import accumulate
from urllib.parse import quote, quote_plus

from ..audit.redact import mask, occurrences

BREAKS = b"\r\n"
# A shorter piece of base64 would turn up in unrelated data by chance.
MIN_PIECE = 7


def spellings(value: str) -> set[str]:
    data = value.encode()
    forms = {value, value.strip(), data.hex(), data.hex().upper()}

    # The last is what JavaScript's encodeURIComponent gives.
    for url in (quote(data), quote(data, ""), quote_plus(data), quote(data, "!*'()")):
        forms |= {url, re.sub("%..", lambda code: code[0].lower(), url)}

    for text in (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]):
        # PHP escapes slashes too, and Go what is special in HTML.
        go = text.translate({ord(char): f"\\u{ord(char):04x}" for char in "<>&"})
        forms |= {text, text.replace("/", "\\/"), go}

    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms.add(encode(data).decode())
        # Inside longer data, as in Basic authentication, the value starts at any of three
        # offsets. Only the characters that depend on the value alone can be looked for.
        for offset in range(3):
            start, end = (offset * 8 + 5) // 6, (offset + len(data)) * 8 // 6
            if end - start >= MIN_PIECE:
                forms.add(encode(bytes(offset) + data)[start:end].decode())
    return forms


class Scrubber:
    """Looks past line breaks, since base64, hex dumps and terminals wrap what they print."""

    def __init__(self, forms: Collection[str]) -> None:
        flat = {form.encode().translate(None, BREAKS) for form in forms}
        self._forms = sorted(filter(None, flat), key=len)
        longest = max(len(form.encode()) for form in forms)
        # With room for CR LF after every 32 characters.
        self.longest = longest + longest // 16 + 2

    def scrub(self, data: bytes, keep: int | None, skip: int = 0) -> bytes:
        flat = data.replace(b"\n", b"").replace(b"\r", b"")
        spans = occurrences(flat, self._forms)
        if not spans:
            return data[skip:][:keep]
        if len(flat) < len(data):
            spans = with_breaks(spans, data)
        spans = [(max(start - skip, 0), end - skip) for start, end in spans if end > skip]
        return mask(data[skip:][:keep].decode("latin-1"), spans).encode("latin-1")


def with_breaks(spans: list[tuple[int, int]], data: bytes) -> list[tuple[int, int]]:
    """From places in the data without its line breaks, to places in the data."""
    line_ends = list(accumulate(map(len, data.replace(b"\r", b"\n").split(b"\n"))))
    return [
        (start + bisect_right(line_ends, start), end + bisect_right(line_ends, end - 1))
        for start, end in spans
    ]
