"""A policy's network keys, parsed and checked against each other."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ...sandbox.errors import CanaryboxError
from ..hosts import LOCALHOST, HostPattern, as_address, canonical, is_loopback, parse_port
from .errors import Refused
from .urls import Url

if TYPE_CHECKING:
    from .schema import Injection, NetworkPolicy

Item = TypeVar("Item")
Parsed = TypeVar("Parsed")


class Publication(NamedTuple):
    address: str
    outside: int
    inside: int


class Api(NamedTuple):
    """An `inject` entry."""

    credential: str
    scope: str | None
    url: Url
    key_env: str
    url_env: str


def parse_publication(text: str) -> Publication:
    parts = re.fullmatch(r"(?:(\[.*\]|[^:]*[^:0-9][^:]*):)?(?:([^:]*):)?([^:]*)", text)
    address = canonical(parts[1] or "localhost") if parts else ""
    address = LOCALHOST[0] if address == "localhost" else address
    if not parts or not as_address(address):
        raise CanaryboxError(f"{text!r} is not an address and ports, as [ADDRESS:][OUTSIDE:]PORT")
    outside = parts[3] if parts[2] is None else parts[2]
    return Publication(address, parse_port(outside), parse_port(parts[3]))


def parse_proxy(text: str) -> Url:
    # A parser's complaint could quote a part of the password.
    with suppress(CanaryboxError):
        url = Url.parse(text if "://" in text else f"http://{text}")
        if url.scheme == "http" and url.target == "/":
            return url
    raise CanaryboxError("write it as http://[USER:PASSWORD@]HOST[:PORT], percent-encoded")


def parse_api(entry: "Injection") -> Api:
    url = Url.parse(entry["url"])
    if url.login or "?" in url.target:
        raise CanaryboxError("a base URL holds neither a login nor a query")
    require_private_path(url)
    for name in entry["key_env"], entry["url_env"]:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise CanaryboxError(f"{name!r} is not a variable's name")
    return Api(entry["credential"], entry.get("scope"), url, entry["key_env"], entry["url_env"])


def require_private_path(url: Url) -> None:
    if url.scheme != "https" and not is_loopback(url.host):
        raise Refused(f"a credential is never sent in clear text, as to {url.origin}. Use https")


def each(key: str, parse: Callable[[Item], Parsed], items: Iterable[Item]) -> list[Parsed]:
    """Without repeats, which come about when flags add to a file."""
    try:
        return list(dict.fromkeys(map(parse, items)))
    except CanaryboxError as error:
        raise CanaryboxError(f"{key}: {error}") from error


class Rules:
    def __init__(self, policy: "NetworkPolicy") -> None:
        self.allowed = each("allow_host", HostPattern.parse, policy.get("allow_host", ()))
        self.published = each("publish", parse_publication, policy.get("publish", ()))
        self.apis = each("inject", parse_api, policy.get("inject", ()))
        proxies = each("proxy", parse_proxy, [policy["proxy"]] if "proxy" in policy else ())
        self.proxy = proxies[0] if proxies else None

        # The host's loopback ports that appear inside, with the host that each leads to.
        self.forwarded: dict[tuple[str, int], str] = {}
        self.whole_loopback = False
        for pattern in self.allowed:
            own = [str(net.network_address) for net in pattern.networks if net.num_addresses == 1]
            for address in filter(is_loopback, dict.fromkeys([*own, *LOCALHOST])):
                if not pattern.names(address, pattern.port):
                    continue
                if pattern.port is None:
                    self.whole_loopback = True
                else:
                    host = "localhost" if pattern.host == "localhost" else address
                    self.forwarded.setdefault((address, pattern.port), host)

        self.forwarded_ports = {port for _, port in self.forwarded}
        for item in self.published:
            if item.inside in self.forwarded_ports:
                raise CanaryboxError(
                    f"publish: port {item.inside} inside already leads to this machine, "
                    "because allow_host names it"
                )
        outside = [(item.address, item.outside) for item in self.published]
        if taken := [port for address, port in outside if outside.count((address, port)) > 1]:
            raise CanaryboxError(f"publish: port {taken[0]} outside is given twice")
        names = [name for api in self.apis for name in (api.key_env, api.url_env)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise CanaryboxError(f"inject: the variable {repeated[0]} would be set twice")

    def allows(self, host: str, port: int) -> bool:
        return any(pattern.matches(host, port) for pattern in self.allowed)
