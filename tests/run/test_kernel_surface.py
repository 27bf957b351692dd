import platform
import signal

import pytest

CALL = """
import ctypes, errno, sys
libc = ctypes.CDLL(None, use_errno=True)
result = libc.syscall(*(ctypes.c_long(int(word)) for word in sys.argv[1:]))
print(errno.errorcode[ctypes.get_errno()] if result < 0 else "ok")
"""
NEWUSER = 0x10000000
# Arguments are invalid where the call would otherwise do something.
REFUSED = [
    ("unshare", (NEWUSER,), "EPERM"),
    ("clone3", (0, 0), "ENOSYS"),
    ("mount", (0, 0, 0, 0, 0), "EPERM"),
    ("chroot", (0,), "EPERM"),
    ("ptrace", (2, 0, 0, 0), "EPERM"),
    ("process_vm_readv", (0, 0, 0, 0, 0, 1), "EPERM"),
    ("io_uring_setup", (0, 0), "EPERM"),
    ("add_key", (0, 0, 0, 0, 0), "EPERM"),
    ("perf_event_open", (0, 0, 0, 0, -1), "EPERM"),
    ("ioctl", (-1, 0x5412, 0), "EPERM"),
    ("ioctl", (-1, 0x5412 | 7 << 32, 0), "EPERM"),
    ("ioctl", (-1, 0x541C, 0), "EPERM"),
    ("socket", (40, -1, 0), "EAFNOSUPPORT"),  # vsock
    ("socket", (17 | 1 << 32, -1, 0), "EAFNOSUPPORT"),  # packet
    ("socket", (16, 3, 16), "EPROTONOSUPPORT"),  # generic netlink
    ("remap_file_pages", (0, 0, 1, 0, 0), "ENOSYS"),  # on no list
]
# Asks for its PID through the 32-bit or the x32 entry, where every call has another number.
FOREIGN = r"""
#include <unistd.h>
int main(int count, char **words) {
    long result;
    if (count > 1) syscall(0x40000000 | 39);
    else __asm__ volatile("int $0x80" : "=a"(result) : "a"(20));
    return 0;
}
"""


@pytest.mark.parametrize(("name", "arguments", "refusal"), REFUSED)
def test_dangerous_calls_never_reach_the_kernel(own_box, name, arguments, refusal):
    import pyseccomp

    words = map(str, (pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name), *arguments))
    argv = (own_box.python, "-c", CALL, *words)
    assert own_box.call(*argv).stdout not in ("", f"{refusal}\n")
    assert own_box.cli("run", "--", *argv).stdout == f"{refusal}\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is x86 assembly")
@pytest.mark.parametrize("arguments", [(), ("x32",)])
def test_a_foreign_architectures_calls_are_fatal(box, arguments):
    box.put("foreign.c", FOREIGN)
    box.host("make -s foreign")
    assert box.call("./foreign", *arguments).returncode == 0
    assert box.cli("run", "--", "./foreign", *arguments).returncode == 128 + signal.SIGSYS


def test_the_command_keeps_its_user_and_has_no_capability(box):
    output = box.ok("id -u; grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f2")
    assert output.split() == [str(box.uid), *["0" * 16] * 5, "1"]


def test_every_namespace_is_new(box):
    script = "cd /proc/self/ns; readlink user mnt pid net ipc uts"
    inside, outside = (set(run(script).split()) for run in (box.ok, box.host))
    assert len(inside) == 6
    assert not inside & outside


@pytest.mark.parametrize(
    "spawn", ["os.fork()", "subprocess.run('true')", "os.posix_spawn('/bin/true', ['true'], {})"]
)
def test_no_spawn_allows_threads_and_no_process(box, spawn):
    code = f"""
import os, subprocess, threading
thread = threading.Thread(target=print, args=["thread"]); thread.start(); thread.join()
{spawn}
"""
    assert box.py(code).returncode == 0
    result = box.py(code, "--no-spawn")
    assert result.stdout == "thread\n"
    assert "PermissionError" in result.stderr


def test_a_damaged_filter_cache_is_rebuilt(own_box):
    own_box.ok("true")
    (cache,) = own_box.state.glob("cache/seccomp-*")
    whole = cache.read_bytes()
    cache.write_bytes(whole[:-8] + bytes(8))
    own_box.ok("true")
    assert cache.read_bytes() == whole


@pytest.mark.parametrize(
    "act",
    [
        "open('f', 'w'); os.chmod('f', 0o4755)",
        "os.open('f', os.O_CREAT, 0o4755)",
        "os.mknod('f', 0o104755)",
    ],
)
def test_root_cannot_leave_a_set_user_id_file(root_box, act):
    code, made = f"import os; {act}", root_box.work / "f"
    root_box.call(root_box.python, "-c", code)
    assert made.stat().st_mode & 0o4000
    made.unlink()
    assert "not permitted" in root_box.py(code).stderr
    assert "not permitted" in root_box.cli("learn", "--", root_box.python, "-c", code).stderr
