#!/usr/bin/env python3
"""Runs a seeded sample of another project's tests, and tallies their results and doorbell's findings.

Usage: suites.py [OPTION...] PROGRAM... -- LAUNCHER...
LAUNCHER is the command that each program is appended to, and ends in `doorbell run ... --`.
It fails if a listing fails, or if a failed or late case, an error or a gap in doorbell is not among the judged ones in suites.toml.
"""

import argparse
import collections
import csv
import fnmatch
import os
import pathlib
import random
import re
import select
import signal
import subprocess
import sys
import time
import tomllib

# Loading a large program and its kernels is not part of any case.
START_UP_SECONDS = 300
# The statuses of `doorbell run` for findings, which are judged one by one.
ERROR_FINDING, UNSUPPORTED = 66, 69


class GoogleTest:
    begins = re.compile(r"\[ RUN      \] (\S+)")
    ends = {"passed": r"\[       OK \]", "failed": r"\[  FAILED  \] .*ms\)", "skipped": r"\[  SKIPPED \] .*ms\)"}
    list_arguments = ["--gtest_list_tests"]
    batch = 200

    def names(self, text):
        suite = None
        for line in text.splitlines():
            name = line.split("#")[0].strip()
            if not line.startswith(" "):
                suite = name if re.fullmatch(r"\S+\.", name) else None
            elif suite and "DISABLED_" not in suite + name:
                yield suite + name

    def arguments(self, cases):
        return ["--gtest_filter=" + ":".join(cases)]


class Catch2:
    begins = None
    ends = {"skipped": r".*(HIP_SKIP_THIS_TEST|[Ss]kipp)", "passed": r"All tests passed|assertions: - none", "failed": r".*: FAILED:"}
    list_arguments = ["--list-test-names-only"]
    batch = 1

    def names(self, text):
        return (line for line in text.splitlines() if line.startswith("Unit_"))

    def arguments(self, cases):
        return [re.sub(r"([,\[\]*])", r"\\\1", cases[0])]


class Ggml:
    begins = None
    ends = {"passed": r"\s+\w+\(.*\): .*OK", "failed": r".*\w+\(.*\): .*FAIL", "skipped": r".*\): not supported"}
    list_arguments = ["support", "-b", "ROCm0", "--output", "csv"]
    batch = 20

    def names(self, text):
        rows = csv.reader(line for line in text.splitlines() if line.startswith('"ROCm0"'))
        return (f"{row[1]}({row[2]})" for row in rows if row[4] == "1")

    def arguments(self, cases):
        return ["test", "-b", "ROCm0", "-o", ",".join(cases)]


def lines(process, deadline):
    """The output's lines, until it ends or the time that `deadline()` gives has passed."""
    rest = b""
    while select.select([process.stdout], [], [], max(0, deadline() - time.time()))[0]:
        chunk = os.read(process.stdout.fileno(), 1 << 16)
        if not chunk:
            return
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in whole)


class Sample:
    def __init__(self, options, launcher):
        self.options, self.launcher = options, launcher
        self.runner = {"gtest": GoogleTest, "catch2": Catch2, "ggml": Ggml}[options.runner]()
        self.results = collections.defaultdict(list)
        self.findings = collections.Counter()
        self.faults = []
        self.log = open(options.log, "w")

    def choose(self):
        every = []
        for program in self.options.programs:
            command = [*self.launcher, program, *self.options.argument, *self.runner.list_arguments]
            listed = subprocess.run(command, capture_output=True, text=True, errors="replace")
            names = dict.fromkeys(self.runner.names(listed.stdout))
            # Catch2 exits with the number of its cases.
            if not names or (listed.returncode and self.options.runner != "catch2"):
                self.faults.append(f"{program} listed {len(names)} cases, with status {listed.returncode}")
            every += [(program, name) for name in names if re.search(self.options.only, name)]
        chosen = set(random.Random(self.options.seed).sample(every, min(self.options.cases, len(every))))
        print(f"{len(chosen)} of {len(every)} cases", flush=True)
        return [case for case in every if case in chosen]

    def run(self, program, cases):
        """Runs cases until one overruns or crashes. Returns those that have not had their turn."""
        waiting, current = list(cases), None
        deadline = time.time() + (START_UP_SECONDS if self.runner.begins else 3 * self.options.seconds)
        command = [*self.launcher, program, *self.options.argument, *self.runner.arguments(cases)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True)
        for line in lines(process, lambda: deadline):
            print(line, file=self.log, flush=True)
            if found := re.search(r"(?:^|\s)(error|warning)\[([a-z-]+)\]: (.*)", line):
                self.findings[found.groups()] += 1
            if self.runner.begins and (began := self.runner.begins.match(line)) and began[1] in waiting:
                current, deadline = began[1], time.time() + self.options.seconds
            result = next((result for result, pattern in self.runner.ends.items() if re.match(pattern, line)), None)
            case = current or next((it for it in waiting if it in line or len(cases) == 1), None)
            if result and case:
                self.results[result].append(case)
                waiting.remove(case)
                current, deadline = None, time.time() + self.options.seconds
        is_late = time.time() >= deadline
        if is_late:
            os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
        if waiting:
            case = current or waiting[0]
            self.results["out of time" if is_late else "failed"].append(case)
            waiting.remove(case)
        elif status not in (0, ERROR_FINDING, UNSUPPORTED) and not set(cases) & set(self.results["failed"]):
            self.faults.append(f"{program} {'hung' if is_late else f'ended with status {status}'} after {cases[-1]}")
        return waiting

    def problems(self):
        judged = tomllib.loads(pathlib.Path(__file__).with_suffix(".toml").read_text())
        yield from self.faults
        # A hang cannot be told from a slow case by its time, so neither passes unless it has been judged.
        for result, verdicts in ("failed", judged["failure"]), ("out of time", judged["slow"]):
            for case in self.results[result]:
                if not any(fnmatch.fnmatch(case, it["case"]) for it in verdicts):
                    yield f"{result}: {case}"
        for severity, hazard, message in self.findings:
            is_judged = any(hazard == it["hazard"] and it["kernel"] in message for it in judged["finding"])
            if (severity == "error" or hazard == "unsupported") and not is_judged:
                yield f"not judged: {hazard}: {message[:300]}"


def main():
    split = sys.argv.index("--") if "--" in sys.argv else sys.exit(__doc__)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--runner", choices=["gtest", "catch2", "ggml"], default="gtest")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--only", default="", help="draw from the cases whose names match this pattern")
    parser.add_argument("--argument", action="append", default=[], help="one more for each program")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=600, help="the time for each case")
    parser.add_argument("--log", default=os.devnull)
    sample = Sample(parser.parse_args(sys.argv[1:split]), sys.argv[split + 1:])

    chosen = sample.choose()
    for program in sample.options.programs:
        cases = [name for owner, name in chosen if owner == program]
        while cases:
            size = sample.runner.batch
            cases = sample.run(program, cases[:size]) + cases[size:]
    print(", ".join(f"{len(cases)} {result}" for result, cases in sorted(sample.results.items()) if cases))
    for (severity, hazard), count in collections.Counter(key[:2] for key in sample.findings).items():
        print(f"{count} of {severity}[{hazard}]")
    problems = list(sample.problems()) + ([] if sample.results["passed"] else ["nothing passed"])
    sys.exit("\n".join(problems) or 0)


main()
