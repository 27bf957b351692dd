import shutil

import pytest
from harness import DECOY

PROCESSES = """
import multiprocessing, sys
if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(2) as pool, context.Manager() as manager:
        print(list(manager.list(pool.map(abs, [-1, -2]))))
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_works(box, method):
    box.put("pool.py", PROCESSES)
    assert box.ok(f"python pool.py {method}") == "[1, 2]\n"


@pytest.mark.parametrize(
    "script",
    [
        """node -e 'process.stdout.write(require("child_process").execSync("echo hi"))'""",
        "file=$(mktemp); echo hi > $file; cat $file",
        "make -sj2 hi; ./hi",
        "python -m venv env; env/bin/pip -V > /dev/null; env/bin/python -c 'print(\"hi\")'",
        "bash -c 'cat <(echo hi)'",
        'python -c \'import pty; pty.spawn(["printf", "hi"])\'; echo',
    ],
)
def test_everyday_tools_need_no_flags(box, script):
    box.put("hi.c", '#include <stdio.h>\nint main(void) { puts("hi"); }\n')
    assert box.ok(script) == "hi\n"


# The folder on PATH, the program, a file that it loads, and credentials that lie next to them.
LAYOUTS = {
    "pyenv": (".pyenv/shims", ".pyenv/shims/tool", ".pyenv/versions/3.12/lib/x", ".pyenv/.netrc"),
    "nvm": (
        ".nvm/v20/bin",
        ".nvm/v20/lib/node_modules/t/cli",
        ".nvm/v20/lib/x",
        ".nvm/v20/etc/npmrc",
    ),
    "cargo": (".cargo/bin", ".cargo/bin/tool", ".rustup/toolchains/x", ".cargo/credentials.toml"),
    "uv": (
        ".local/bin",
        ".local/share/uv/tools/t/bin/tool",
        ".local/share/uv/tools/t/lib/x",
        ".local/share/uv/credentials/c",
    ),
    "pip": (".local/bin", ".local/bin/tool", ".local/lib/python3/x", ".local/share/keyrings/login"),
    "scripts": ("bin", "bin/tool", "bin/helpers.sh", "bin/.token"),
    "link": ("bin", "../outside/t/bin/tool", "../outside/t/lib/x", "../outside/t/bin/secret"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_toolchain_under_home_runs_without_showing_its_credentials(box, layout):
    folder, program, library, secret = ((box.home / name).resolve() for name in LAYOUTS[layout])
    box.put(library, "works")
    box.put(program, f"#!/bin/sh\ncat {library}\n", 0o755)
    box.put(secret)
    box.host(f"mkdir -p {folder}; test -e {folder}/tool || ln -s {program} {folder}/tool")
    box.env["PATH"] += f":{folder}"
    script = f"tool; cat {secret} || true"
    assert box.host(script) == f"works{DECOY}"
    assert box.ok(script) == "works"
    assert box.sh(f"touch {folder}/planted").returncode == 1


def test_the_home_folder_on_the_path_is_not_shown(box):
    box.put(box.home / "secret")
    box.env["PATH"] += f":{box.home}:{box.base}:/:.:"
    assert box.sh("cat ~/secret").stdout == ""


def test_a_link_planted_on_the_path_shows_nothing(box):
    box.put(box.home / ".ssh/key", mode=0o700)
    box.host("mkdir bin; ln -s ~/.ssh/key bin/tool; ln -s ~/.ssh tools")
    box.env["PATH"] += f":{box.work}/bin:{box.work}/tools"
    assert box.host("cat bin/tool") == DECOY
    assert box.sh("cat bin/tool tools/key ~/.ssh/key").stdout == ""


def test_a_linked_resolv_conf_is_readable_and_its_neighbours_are_not(box):
    target = box.put(box.outside / "resolve/stub.conf", "nameserver 127.0.0.53\n")
    secret = box.put(box.outside / "resolve/secret")
    libraries = shutil.copy("/etc/ld.so.cache", box.outside)  # by which libseccomp is found
    script = f"""
mount -t tmpfs -o mode=755 none /etc; cp {libraries} /etc; ln -s {target} /etc/resolv.conf
exec {{drop}} {box.program} run -- cat /etc/resolv.conf {secret}"""
    result = box.in_own_mounts(script)
    assert result.stdout == "nameserver 127.0.0.53\n", result.stderr


def test_a_project_or_a_folder_of_scripts_on_the_path_shows_no_secret(box):
    names = (
        "s/sub/.env",
        "s/credentials.json",
        "p/lib/.env",
        "p/ssl/server.key",
        "p/lib/a/tls.key",
    )
    secrets = [box.put(box.home / name) for name in names]
    secrets.append(box.put(box.home / "s/sub/id", mode=0o600))
    box.put(box.home / "p/bin/tool", "#!/bin/sh\ncat ~/p/lib/token.py ~/s/sub/help\n", 0o755)
    box.put(box.home / "p/lib/token.py", "works ")
    box.put(box.home / "s/sub/help", "too")
    box.env["PATH"] += f":{box.home}/s:{box.home}/p/bin"
    script = f"tool; cat {' '.join(map(str, secrets))} || true"
    assert box.host(script) == "works too" + DECOY * 6
    assert box.ok(script) == "works too"
