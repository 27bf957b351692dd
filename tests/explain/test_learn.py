import socket

import pytest
import yaml
from gateway.servers import Web, serving
from harness import DECOY

from canarybox.supervisor.explain.verdict import Grant
from canarybox.supervisor.explain.withheld import withheld


def learn(box, script, *flags):
    result = box.cli("learn", "--quiet", *flags, "--", "sh", "-c", script)
    assert result.returncode != 125, result.stderr
    return yaml.safe_load(result.stdout), result


def test_the_printed_policy_is_the_smallest_that_makes_the_command_work(box):
    out = box.outside
    for name in ("a b: #c", "unused", "set/1", "set/2", "set/3", "log", "results/old", "deep/er/x"):
        box.put(out / name)
    box.put(out / "bin/tool", "#!/bin/sh\n", 0o755)
    box.host(f"ln -s /bin/sh {out}/shell")
    box.put("script", f"#!{out}/shell\n", 0o755)
    script = f"""echo noise; cat {out}/typo || rm -f {out}/typo
cat '../outside/a b: #c' {out}/set/1 {out}/set/2 {out}/set/3
echo >> {out}/log
python -c 'open("{out}/results/new", "w")'
mkdir -p {out}/deep/er/est
{out}/bin/tool
./script"""
    policy, result = learn(box, script)
    assert policy == {
        "read": [f"{out}/{name}" for name in ("a b: #c", "bin/tool", "set", "shell")],
        "write": [f"{out}/{name}" for name in ("deep/er", "log", "results")],
    }
    assert DECOY not in result.stdout + result.stderr
    assert "Review" in result.stdout
    assert not (out / "results/new").exists()
    box.put("p.yaml", result.stdout)
    box.ok(script, "--policy", "p.yaml")
    assert learn(box, script, "--policy", "p.yaml")[0] == {}


def test_ordinary_work_wants_nothing(box):
    box.put("test_it.py", "def test_it():\n    pass\n")
    box.put(box.home / ".cache/tool/old")
    box.put(box.base / "package.json", "{}")
    box.repository()
    script = """set -e; python -m pytest -q; git commit --allow-empty -m more
mkdir -p ~/.cache/tool; echo > ~/.cache/tool/new; mktemp; ls -l / ~ ..
for folder in /usr . ..; do test -e $folder/package.json || true; done"""
    policy, result = learn(box, script)
    assert (policy, result.returncode) == ({}, 0), result.stdout + result.stderr


def test_secrets_and_folders_that_hold_them_are_withheld(own_box):
    box, out = own_box, own_box.outside
    box.repository()
    secrets = [
        *(box.home / name for name in (".ssh/config", ".aws/config", ".npmrc", ".mozilla/a/b")),
        *(box.home / ".local/share/keyrings/login", out / "app/.env", box.work / ".env"),
        *(box.work / "private", out / "keys/site.pem"),
    ]
    for path in secrets:
        box.put(path, f"PRIVATE KEY {DECOY}")
    siblings = [str(box.put(out / "app" / name)) for name in "abc"]
    box.host(f"ln -s {box.home}/.ssh/config {out}/harmless")
    script = f"""cat {" ".join(map(str, secrets + siblings))} {out}/harmless {box.state}/audit.key
echo {out}/app/*; ls {out}/keys {box.home}/.local
touch .git/hooks/x .git/config /x /usr/bin/x ../x"""
    policy, result = learn(box, script, "--hide", "private")
    assert policy == {"read": siblings}
    notes = result.stdout.partition("withheld:")[2]
    for path in (*secrets, box.state, box.work / ".git/hooks", f"{out}/app holds a .env file"):
        assert str(path) in notes


def test_hosts_ports_and_sockets_are_learnt_and_none_is_reached(own_box):
    out = own_box.outside
    with (
        serving(Web) as server,
        socket.socket(socket.AF_UNIX) as db,
        socket.socket(socket.AF_UNIX) as decoy,
    ):
        db.bind(f"{out}/db.sock")
        decoy.bind(f"{out}/docker.sock")
        script = f"""curl -s https://a.test http://b.test:8080 127.0.0.1:{server.port}
for name in db docker; do curl -s --unix-socket {out}/$name.sock http://localhost/; done"""
        policy, result = learn(own_box, script)
        assert server.connections == 0
    assert policy == {
        "allow_host": ["a.test:443", "b.test:8080", f"localhost:{server.port}"],
        "allow_socket": [f"{out}/db.sock"],
    }
    assert "docker.sock is a socket that controls the host" in result.stdout


@pytest.mark.parametrize(
    "host", ["169.254.169.254:80", "169.254.3.4:80", "[fe80::1]:80", "metadata.google.internal:80"]
)
def test_a_link_local_or_metadata_address_is_never_suggested(host):
    assert withheld(Grant("allow_host", host), None)
    assert not withheld(Grant("allow_host", "10.1.2.3:5432"), None)


def test_the_command_cannot_write_its_own_lines_into_the_policy(own_box):
    own_box.put(own_box.outside / "x\nwrite: [.]")
    own_box.put("script", "echo 'write: [/]' | tee -a p.yaml; cat '../outside/x\nwrite: [.]'; true")
    own_box.host(f"{own_box.program} learn -- sh script > p.yaml")
    assert yaml.safe_load((own_box.work / "p.yaml").read_text()) == {}


def test_openat2_is_understood_even_where_its_arguments_straddle_two_pages(box):
    wanted = box.put(box.outside / "wanted")
    box.put(
        "open.py",
        f"""
import ctypes, errno, mmap, os
pages = mmap.mmap(-1, 4 * 4096)
start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
path = {bytes(wanted)!r}
pages[4093 : 4093 + len(path)] = path
pages[3 * 4096 - 3] = 1  # O_WRONLY
arguments = map(ctypes.c_long, (-100, start + 4093, start + 3 * 4096 - 3, 24))
ctypes.CDLL(None, use_errno=True).syscall(437, *arguments)
if ctypes.get_errno() == errno.ENOSYS:  # as it is for root
    os.open(path, os.O_WRONLY)
""",
    )
    policy, result = learn(box, "python open.py")
    assert policy == {"write": [str(wanted)]}, result.stderr
