"""Patterns, addresses and policies, as pure functions: nothing here connects or resolves."""

import argparse

import msgspec
import pytest

from canarybox.sandbox.errors import CanaryboxError
from canarybox.supervisor.gateway.addresses import is_permitted, kind_of
from canarybox.supervisor.gateway.flags import FLAGS
from canarybox.supervisor.gateway.rules import Rules
from canarybox.supervisor.gateway.schema import NetworkPolicy
from canarybox.supervisor.hosts import HostPattern

API = {"credential": "key", "url": "https://api.test", "key_env": "KEY", "url_env": "URL"}


@pytest.mark.parametrize(
    ("pattern", "port", "matching", "others"),
    [
        (
            "example.org",
            22,
            "example.org EXAMPLE.org.",
            "a.example.org example.org.uk xexample.org",
        ),
        ("*.example.org", 443, "a.example.org a.b.example.org", "example.org aexample.org"),
        ("*.example.org", 443, "", ".example.org a/.example.org a\0.example.org a@b.example.org"),
        ("example.org:443", 443, "example.org", ""),
        ("example.org:443", 80, "", "example.org"),
        ("bücher.example", 80, "xn--bcher-kva.example BÜCHER.example", "bucher.example"),
        ("*:443", 443, "example.org 192.0.2.1", ""),
        ("localhost:80", 80, "localhost 127.0.0.1 ::1 [::1]", "127.0.0.2 a.localhost 0.0.0.0"),
        ("127.0.0.1", 80, "localhost 127.1 0x7f000001 ::ffff:127.0.0.1", "::1 127.0.0.1.test"),
        ("10.0.0.0/8:5432", 5432, "10.2.3.4", "11.0.0.1 10.example"),
        ("[fd00::/8]:443", 443, "fd00::1 FD00:0::2", "fe80::1 fd00::1%lo"),
    ],
)
def test_a_pattern_matches_what_it_names_and_no_lookalike(pattern, port, matching, others):
    parsed = HostPattern.parse(pattern)
    hosts = f"{matching} {others}".split()
    assert [host for host in hosts if parsed.matches(host, port)] == matching.split()
    assert HostPattern.parse(str(parsed)) == parsed


@pytest.mark.parametrize(
    "text",
    [
        *("", ":80", "a:", "a:0", "a:65536", "a:http", "a:²", "a b", "a..b", "a\x1b[0m", "a\n"),
        *("https://example.org", "example.org/path", "me@example.org", "a,b", "x" * 64, "\udcff"),
        *("*example.org", "a.*.org", "*.", "*.10.0.0.1", "010.0.0.1", "127.1", "8080"),
        *("1.2.3.256", "10.0.0.1/8", "[::1", "fe80::1%eth0"),
    ],
    ids=ascii,
)
def test_a_bad_pattern_is_refused_in_one_printable_line(text):
    with pytest.raises(CanaryboxError, match="bad host") as caught:
        HostPattern.parse(text)
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("kind", "addresses"),
    [
        ("public", "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101"),
        ("loopback", "127.0.0.1 127.9.9.9 ::1 ::ffff:7f00:1 64:ff9b::7f00:1 2002:7f00:1::"),
        ("loopback", "127.1 2130706433 0x7f.0.0.1 0177.0.0.1 017700000001"),
        ("private", "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd12::1"),
        ("private", "::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:c0a8:101::1 0xa000001"),
        ("link-local", "169.254.0.1 169.254.170.2 fe80::1"),
        ("metadata", "169.254.169.254 0xa9fea9fe 64:ff9b::a9fe:a9fe ::ffff:169.254.169.254"),
        ("metadata", "168.63.129.16 100.100.100.200 fd00:ec2::254"),
        ("multicast", "224.0.0.1 ff02::1"),
        ("reserved", "0.0.0.0 0 :: ::127.0.0.1 ::ffff:0:7f00:1 255.255.255.255 192.0.0.192"),
        ("reserved", "198.18.0.1 64:ff9b:1::a00:1 2001::1 2001:db8::1"),
    ],
)
def test_only_public_addresses_are_open_to_names_and_wildcards(kind, addresses):
    patterns = [HostPattern.parse("*"), HostPattern.parse("example.org")]
    for address in addresses.split():
        assert kind_of(address) == kind, address
        assert is_permitted(address, 443, patterns) == (kind == "public")


def test_a_private_address_is_open_only_on_the_port_that_was_allowed():
    patterns = [HostPattern.parse("10.1.0.0/16:443")]
    assert is_permitted("10.1.2.3", 443, patterns)
    assert not is_permitted("10.1.2.3", 22, patterns)
    assert not is_permitted("10.2.2.3", 443, patterns)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3000", ("127.0.0.1", 3000, 3000)),
        ("8080:80", ("127.0.0.1", 8080, 80)),
        ("0.0.0.0:80", ("0.0.0.0", 80, 80)),
        ("localhost:8080:80", ("127.0.0.1", 8080, 80)),
        ("[::1]:8080:80", ("::1", 8080, 80)),
        ("[::1]:80", ("::1", 80, 80)),
    ],
)
def test_a_published_port_is_on_loopback_unless_an_address_is_named(text, expected):
    assert Rules({"publish": [text, text]}).published == [expected]


@pytest.mark.parametrize(
    ("policy", "phrase"),
    [
        ({"publish": ["web"]}, "publish: 'web' is not a port"),
        ({"publish": ["example.org:80"]}, "not an address"),
        ({"publish": ["1:2:3"]}, "not an address"),
        ({"publish": ["0:80:80"]}, "not an address"),
        ({"publish": ["80"], "allow_host": ["localhost:80"]}, "already leads"),
        ({"publish": ["8000:80", "8000:81"]}, "port 8000 outside is given twice"),
        ({"proxy": "socks5://user:hunter2@proxy.test"}, "proxy: write it as"),
        ({"proxy": "http://user:hunter2/x@proxy.test"}, "proxy: write it as"),
        ({"proxy": "https://proxy.test"}, "write it as http://"),
        ({"inject": [API | {"url": "http://api.test"}]}, "clear text"),
        ({"inject": [API | {"key_env": "A B"}]}, "not a variable"),
        ({"inject": [API | {"key_env": "URL"}]}, "URL would be set twice"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(policy, phrase):
    with pytest.raises(CanaryboxError, match=phrase) as caught:
        Rules(policy)
    assert "hunter2" not in str(caught.value)


def test_flags_build_the_value_that_a_file_holds():
    parser = argparse.ArgumentParser(exit_on_error=False)
    for key, details in FLAGS.items():
        parser.add_argument(f"--{key}", **details)
    inject = ",".join(map("=".join, API.items()))
    line = f"--allow_host a --allow_socket /s --publish 80 --proxy p:1 --inject {inject}"
    policy = vars(parser.parse_args(line.split()))
    assert msgspec.convert(policy, NetworkPolicy) == policy
    assert policy["inject"] == [API]
    with pytest.raises(argparse.ArgumentError, match="expected credential="):
        parser.parse_args(["--inject", "credential=key"])
