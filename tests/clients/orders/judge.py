#!/usr/bin/env python3
"""Runs random programs on one release of HIP, and compares doorbell's verdicts with the oracle's."""

import argparse
import json
import sys
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from shutil import copy

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parents[1]))

import cases as clients
from accesses import AccessGenerator
from generator import Generator, twins
from oracle import Program

# Starting HIP takes far longer than a program does, so many share a process.
BATCH = 50
KINDS = {"missing-dependency", "memory-freed-in-flight", "host-access-in-flight"}
# A run must say where it gave up. These bounds depend on timing, so a loaded machine may reach them in any batch.
BY_TIMING = {
    "the loads and stores of threads that were still running when another's wait ended",
    "whether the host let a blocked callback go on only after it had touched the later work's memory",
    "the host's accesses to pages that it shared with unfinished work, where stepping gave up",
}

Case = tuple[str, Program, str]


def text(cases: list[Case]) -> str:
    statements = (statement for name, program, _ in cases for statement in [("program", name), *program])
    return "".join(" ".join(map(str, it)) + "\n" for it in statements)


def results(printed: str) -> dict[str, str]:
    """The checksum of each program that has ended."""
    return {it[1]: it[2] for it in map(str.split, printed.splitlines()) if it[:1] == ["ended"]}


def misjudged(cases: list[Case], runner: clients.Runner, interpreter: Path, options: argparse.Namespace) -> list[str]:
    folder, device = runner.doorbell.parent, "mi210" if options.large_bar else "gfx90a"
    source, report = folder / f"{cases[0][0]}.batch", folder / f"{cases[0][0]}.json"
    source.write_text(text(cases))
    report.unlink(missing_ok=True)
    command = [str(runner.doorbell), "run", "--device", device, "--gpus", "2", "--timeout", "120"]
    ran = runner.call([*command, "--report", str(report), "--", str(interpreter), str(source)])
    findings, finished = json.loads(report.read_text()), results(ran.stdout)
    unchecked = finished
    if options.accesses:
        source.write_text(text([it for it in cases if it[2] == "silent"]))
        plain = runner.call([*command, "--checks", "off", "--", str(interpreter), str(source)])
        unchecked = results(plain.stdout)
        if plain.returncode:
            return [f"{source} fails with --checks off:\n{plain.stderr[-1500:]}"]
    source.unlink()
    report.unlink()
    faults = []
    for index, (name, _, expected) in enumerate(cases):
        own = [it for it in findings["findings"] if it.get("test") == name]
        # A read that races with a new block's first write may also come before it.
        own = [it for it in own if expected != "error" or it["hazard"] != "uninitialised-download"]
        severities = {it["severity"] for it in own}
        found = "error" if "error" in severities else "warning" if severities else "silent"
        found = min({it["hazard"] for it in own} - KINDS, default=found) if name in finished else "no end"
        if found == expected == "silent" and finished[name] != unchecked.get(name):
            found = "other values than with --checks off"
        if found != expected:
            (folder / name).write_text(text([cases[index]]))
            said = "".join(f"\n  {line}" for it in own for line in [it["message"], *it.get("notes", [])])
            faults.append(f"{folder / name}: wanted {expected}, and got {found}{said}")
        if name not in finished:
            faults[-1] += "\n" + ran.stderr[-600:]
            rest = cases[index + 1 :]
            return faults + (misjudged(rest, runner, interpreter, options) if rest else [])
    gaps = {it: f"from {cases[0][0]} on, not checked: {it}" for it in findings.get("unchecked", {})}
    for gap in BY_TIMING & gaps.keys():
        print(gaps.pop(gap))
    return faults + list(gaps.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolchain", help="one of cases.toml, such as hip5, hip57, hip6 or rocm7")
    parser.add_argument("seeds", help="such as 0..50; each gives a legal program and a wrong one")
    parser.add_argument("--accesses", action="store_true", help="draw the host's own accesses, to the byte")
    parser.add_argument("--large-bar", action="store_true", help="with that, on a GPU whose memory the host can touch")
    parser.add_argument("--root", type=Path, help="where the toolchain is installed")
    parser.add_argument("--doorbell", default=clients.CHECKOUT / "target/debug/doorbell")
    options, here = parser.parse_args(), Path(__file__).resolve().parent
    table = tomllib.loads((here.parent / "cases.toml").read_text())
    toolchain = clients.Toolchain(options.toolchain, **table["toolchain"][options.toolchain])
    # Each program that is misjudged is left here.
    folder = clients.CHECKOUT / "target/orders" / toolchain.name
    folder.mkdir(parents=True, exist_ok=True)
    for ending in ("", "-hsa"):
        copy(f"{options.doorbell}{ending}", folder / f"doorbell{ending}")
    root = (options.root or clients.CHECKOUT / toolchain.root).resolve()
    runner = clients.Runner(toolchain, root, folder / "doorbell", folder)
    interpreter = runner.compile(
        clients.Build(clients.Program(here / "interpreter.hip", flags="-pthread"), "-O2", ["gfx90a"])
    )
    seeds = range(*map(int, options.seeds.split("..")))
    make = partial(AccessGenerator, has_large_bar=options.large_bar) if options.accesses else Generator
    cases = [(f"{seed}-{expected}", program, expected) for seed in seeds for program, expected in twins(seed, make)]
    # A warning is shown once in a process, whichever test repeats it.
    shared = [it for it in cases if it[2] != "warning"]
    batches = [shared[start : start + BATCH] for start in range(0, len(shared), BATCH)]
    batches += [[it] for it in cases if it[2] == "warning"]
    with ThreadPoolExecutor(2) as pool:
        faults = [
            it for batch in pool.map(lambda it: misjudged(it, runner, interpreter, options), batches) for it in batch
        ]
    print(*faults, f"{len(faults)} misjudged of {dict(Counter(it[2] for it in cases))}", sep="\n")
    return 1 if faults or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
