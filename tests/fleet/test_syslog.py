import fcntl
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

import pytest
import trustme
from audit.logs import call, segments
from fleet.servers import LOOPBACK
from harness import wait_for


def received(rsyslog, name="web"):
    return [message["msg"] for message in rsyslog.messages() if message["hostname"] == name]


def cursors(host):
    return list(host.home.glob("ship/*.json"))


@contextmanager
def listening(serve):
    """Hands one connection to `serve`. Yields the address and the future result."""
    with socket.create_server((LOOPBACK, 0)) as listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(60)

        def accept():
            with listener.accept()[0] as connection:
                return serve(connection)

        yield f"{LOOPBACK}:{listener.getsockname()[1]}", thread.submit(accept)


def read_frames(connection):
    frames = []
    with connection.makefile("rb") as file:
        data = file.read()
    while data:
        length, data = data.split(b" ", 1)
        frames.append(data[: int(length)].decode().split(" ", 7)[7])
        data = data[int(length) :]
    return frames


def test_twenty_hosts_lose_nothing_when_rsyslog_is_killed(machine, rsyslog):
    hosts = [machine(f"host-{n:02}").work(2) for n in range(20)]
    shippers = [host.follow(rsyslog.url) for host in hosts]
    for host in hosts:
        wait_for(lambda host=host: received(rsyslog, host.name) == host.lines())
    for host in hosts[:10]:
        host.work(3)
    rsyslog.kill()
    for host in hosts:
        host.work(2)
    for shipper in shippers:
        wait_for(lambda shipper=shipper: "cannot send" in shipper.stderr, "the outage to show")
    rsyslog.start()
    for host in hosts:
        # A repeat is allowed. A gap, or another order, is not.
        wait_for(lambda host=host: host.lines()[-1] in received(rsyslog, host.name), "the backlog")
        assert list(dict.fromkeys(received(rsyslog, host.name))) == host.lines()


def test_what_a_receiver_took_with_it_is_sent_again_after_the_outage(machine, rsyslog):
    host = machine()
    rsyslog.kill()
    shipper = host.follow(rsyslog.url)  # a fork, which must not inherit the listener
    with socket.create_server((LOOPBACK, rsyslog.port)) as doomed:
        doomed.settimeout(60)
        host.log().close()
        with doomed.accept()[0] as connection:
            assert read_frames(connection) == host.lines()
    wait_for(lambda: cursors(host))
    host.add("next")
    wait_for(lambda: "cannot send" in shipper.stderr, "the outage to show")
    rsyslog.start()
    wait_for(lambda: received(rsyslog) == host.lines())


def test_rsyslog_reads_the_header_and_a_second_run_resumes(machine, rsyslog):
    host = machine().work()
    host.ship(rsyslog.url)
    with host.log() as log:
        log.extend(call("5e55", ["rm", "-rf", "/"], "denied"))
    assert "2 new entries" in host.ship(rsyslog.url).stdout
    assert received(rsyslog) == host.lines()
    message = rsyslog.messages()[-2]
    logged = json.loads(message.pop("msg"))["time"]
    assert datetime.fromisoformat(message.pop("timereported")) == datetime.fromisoformat(logged)
    expected = {"hostname": "web", "app-name": "canarybox", "procid": host.key[:16]}
    assert message == expected | {"pri": str(13 * 8 + 4), "msgid": "tool_end"}


def test_logged_text_cannot_forge_a_message_at_any_length(machine, rsyslog):
    forged = '\n60 <0>1 - other sshd - - - "accepted"\r\0\\'
    host = machine().add("a b] [c é" * 9, text=forged)
    host.add("long", **{f"field{n}": forged * 300 for n in range(15)})
    host.add("quotes", text='"' * 16000)
    assert max(map(len, host.lines())) > 200_000
    host.ship(rsyslog.url)
    assert {(each["hostname"], each["app-name"]) for each in rsyslog.messages()} == {
        ("web", "canarybox")
    }
    whole = {}
    for text in received(rsyslog):
        message = json.loads(text)
        part = text if "prev" in message else message["text"]
        whole[message["seq"]] = whole.get(message["seq"], "") + part
    assert list(whole.values()) == host.lines()


def test_a_torn_line_and_unsealed_entries_are_not_sent(machine, rsyslog):
    host = machine().work()
    with segments(host.home)[-1].open("ab") as file:
        file.write(b"<0>1 - other sshd")
    expected = [line for line in host.work().lines() if not line.endswith("#torn")]
    head = (host.home / "audit/head").read_bytes()
    last = segments(host.add("late").home)[-1]
    last.write_bytes(b"".join(last.read_bytes().splitlines(keepends=True)[:-1]))
    (host.home / "audit/head").write_bytes(head)
    assert '"late"' in host.lines()[-1]
    host.ship(rsyslog.url)
    assert received(rsyslog) == expected


def test_a_rolled_back_log_sends_an_alarm_and_no_entries(machine, rsyslog):
    host = machine().work()
    host.back_up()
    sent = host.work().lines()
    host.ship(rsyslog.url)
    (host.home / "ship").rename(f"{host.home}.backup/ship")
    host.restore()
    assert "rolled back" in host.work(3).ship(rsyslog.url, status=1).stderr
    *entries, alarm = received(rsyslog)
    assert entries == sent and json.loads(alarm)["alarm"] == "rolled_back"


def test_a_follower_waits_for_a_log_crosses_an_archive_and_has_no_rival(machine, rsyslog):
    host = machine()
    shipper = host.follow(rsyslog.url)
    wait_for(lambda: "there is no log" in shipper.stderr)
    assert "already sending" in host.ship(rsyslog.url, status=1).stderr
    old = host.work(2).lines()
    host.audit("archive", "--reason", "yearly")
    new = host.work().lines()
    wait_for(lambda: new[-1] in received(rsyslog))
    assert received(rsyslog) == old + new


def test_rotations_and_archives_under_a_busy_follower_raise_no_alarm(machine, rsyslog):
    host, written = machine().work(), []
    host.start("ship", "--host", "web", "--follow", "--interval", 0.001, rsyslog.url)
    for _ in range(8):
        written += host.work(10).lines()
        host.audit("archive", "--reason", "again")
    written += host.lines()
    wait_for(lambda: written[-1] in received(rsyslog))
    assert sorted(received(rsyslog)) == sorted(written)


def test_shipping_needs_no_writers_lock_and_a_stuck_shipper_holds_none(machine, rsyslog):
    host = machine().work()
    with (host.home / "audit.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        host.ship(rsyslog.url)
    with socket.create_server((LOOPBACK, 0)) as deaf:
        deaf.settimeout(60)
        host.follow(f"syslog+tcp://{LOOPBACK}:{deaf.getsockname()[1]}")
        with deaf.accept()[0], (host.home / "audit.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert received(rsyslog) == host.lines()


@pytest.mark.parametrize("read", [0, 100])
def test_a_receiver_that_leaves_bytes_unread_does_not_move_the_cursor(machine, read):
    host = machine().work()
    with listening(lambda connection: read and connection.recv(read)) as (address, _):
        assert "cannot send" in host.ship(f"syslog+tcp://{address}", status=1).stderr
    assert not cursors(host)


def test_a_damaged_cursor_is_an_error_and_without_it_all_is_sent_again(machine, rsyslog):
    host = machine().work()
    host.ship(rsyslog.url)
    (cursor,) = cursors(host)
    cursor.write_text("{")
    assert f"{cursor} is damaged" in host.ship(rsyslog.url, status=1).stderr
    cursor.unlink()
    host.ship(rsyslog.url)
    assert received(rsyslog) == host.lines() * 2


@pytest.mark.parametrize("fault", [None, "no close_notify", "no --ca", "no --cert", "wrong name"])
def test_tls_delivers_only_if_both_sides_trust_each_other(machine, tmp_path, fault):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    name = "logs.example.org" if fault == "wrong name" else LOOPBACK
    authority.issue_cert(name).configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    files = {"--ca": tmp_path / "ca.pem", "--cert": tmp_path / "web.pem"}
    authority.cert_pem.write_to_path(files["--ca"])
    authority.issue_cert("web").private_key_and_cert_chain_pem.write_to_path(files["--cert"])
    flags = [f"{flag}={path}" for flag, path in files.items() if fault != f"no {flag}"]

    def serve(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            frames = read_frames(secured)
            if not fault:
                secured.unwrap()
            return frames

    host, works = machine().work(), fault in (None, "no close_notify")
    with listening(serve) as (address, frames):
        host.ship(f"syslog+tls://{address}", *flags, status=0 if works else 1)
    assert bool(cursors(host)) == works
    assert frames.result() == host.lines() if works else frames.exception()
