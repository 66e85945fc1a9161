#!/usr/bin/env python3
"""Runs random programs on one release of HIP, and compares doorbell's verdicts with the oracle's.

Usage: judge.py SEEDS FOLDER INTERPRETER DOORBELL...
  SEEDS        such as 0..50. Each gives a legal program and a wrong one.
  FOLDER       for the programs and reports. Each program that is misjudged is left there.
  INTERPRETER  interpreter.hip, built for that release
  DOORBELL     the command, after whatever it takes to enter that release's root
"""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from generator import twins
from oracle import Program

# Starting HIP takes far longer than a program does, so many share a process.
BATCH = 50
KINDS = {"missing-dependency", "memory-freed-in-flight", "host-access-in-flight"}

Case = tuple[str, Program, str]


def text(cases: list[Case]) -> str:
    statements = (statement for name, program, _ in cases for statement in [("program", name), *program])
    return "".join(" ".join(map(str, it)) + "\n" for it in statements)


def misjudged(cases: list[Case], folder: Path, command: list[str], interpreter: str) -> list[str]:
    source, report = folder / f"{cases[0][0]}.batch", folder / f"{cases[0][0]}.json"
    source.write_text(text(cases))
    report.unlink(missing_ok=True)
    options = ["run", "--gpus", "2", "--timeout", "120", "--report", str(report)]
    ran = subprocess.run([*command, *options, "--", interpreter, str(source)], capture_output=True, text=True)
    findings, finished = json.loads(report.read_text()), ran.stdout.split()
    source.unlink()
    report.unlink()
    faults = []
    for index, (name, _, expected) in enumerate(cases):
        own = [it for it in findings["findings"] if it.get("test") == name]
        severities = {it["severity"] for it in own}
        found = "error" if "error" in severities else "warning" if severities else "silent"
        found = min({it["hazard"] for it in own} - KINDS, default=found) if name in finished else "no end"
        if found != expected:
            (folder / name).write_text(text([cases[index]]))
            faults.append(f"{folder / name}: wanted {expected}, and got {found}")
        if name not in finished:
            faults[-1] += "\n" + ran.stderr[-600:]
            return faults + (misjudged(cases[index + 1 :], folder, command, interpreter) if cases[index + 1 :] else [])
    return faults + [f"from {cases[0][0]} on, not checked: {it}" for it in findings.get("unchecked", {})]


def main() -> int:
    seeds, folder, interpreter, *command = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    cases = [(f"{seed}-{expected}", program, expected) for seed in range(*map(int, seeds.split(".."))) for program, expected in twins(seed)]
    # A warning is shown once in a process, whichever test repeats it.
    shared = [it for it in cases if it[2] != "warning"]
    batches = [shared[start : start + BATCH] for start in range(0, len(shared), BATCH)]
    batches += [[it] for it in cases if it[2] == "warning"]
    with ThreadPoolExecutor(2) as pool:
        faults = [it for batch in pool.map(lambda it: misjudged(it, Path(folder), command, interpreter), batches) for it in batch]
    print(*faults, f"{len(faults)} misjudged of {dict(Counter(it[2] for it in cases))}", sep="\n")
    return 1 if faults or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
