"""What the sandbox adds to real work: to each exec, to a C build, and to a test suite."""

import sys
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from timing import interleaved, report, run, scratch

EXECS, ROUNDS = 500, 41
# It prints its own time in nanoseconds, which leaves the launch out.
LOOP = f"""began=$(date +%s%N); i=0
while [ $i -lt {EXECS} ]; do /bin/true $i; i=$((i+1)); done
echo $(($(date +%s%N) - began))"""
MAKEFILE = (
    "lib.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -shared -o $@ $^\nCFLAGS = -O2 -fPIC\n"
)
FUNCTION = """
int f{0}_{1}(char **words, int count) {{
    int total = 0;
    for (int i = 0; i < count; i++)
        for (size_t j = 0; j < strlen(words[i]); j++)
            total += words[i][j] > {1} ? printf("%d", total) : atoi(words[i] + j) * {0};
    return total;
}}"""
SUITE = ("test_json", "test_decimal", "test_pathlib", "test_cmd_line")


def both(*argv):
    inside = partial(run, "canarybox", "run", "--", *argv)
    return {"inside": inside, "outside": partial(run, *argv)}


def execs():
    """The machine drifts by more than the gate costs, so each round has its own baseline."""
    loops = both("sh", "-c", LOOP).values()
    rounds = [[int(loop()) / EXECS / 1e6 for loop in loops] for _ in range(ROUNDS)]
    low, middle, high = quantiles(inside - outside for inside, outside in rounds)
    print(f"An exec takes {median(outside for _, outside in rounds):.3f} ms outside, ", end="")
    print(f"and {middle:.3f} ms more inside (quartiles {low:.3f} and {high:.3f})\n")


def main():
    with scratch():
        execs()

        Path("Makefile").write_text(MAKEFILE)
        for file in range(60):
            headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))
            functions = "".join(FUNCTION.format(file, n) for n in range(30))
            Path(f"unit{file}.c").write_text(headers + functions)
        report("make -j2, 60 C files", interleaved(both("make", "-sBj2"), 5), "outside")
        tests = both(sys.executable, "-m", "test", *SUITE)
        report(f"CPython's {', '.join(SUITE)}", interleaved(tests, 3), "outside")


if __name__ == "__main__":
    main()
