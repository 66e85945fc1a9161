#!/usr/bin/env python3
"""Makes the same HSA calls on AMD's ROCr and on the drop-in library, and compares their answers.

It fails on a difference that deliberate.toml does not list, and on an entry there that nothing needed.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
MACHINES = ("--device gfx90a --gpus 2", "--device tests/differential/large_bar.toml --gpus 2")
# Only their attributes are compared, since they lack some of those pools or cannot load the code object.
OTHER_MACHINES = ("--device gfx90a", "--device gfx942", "--device gfx950", "--device gfx1100")
STEPS = 300

# Each question of a step, with its answer and its kind, as transcript.h prints them.
Transcript = dict[tuple[int, str], tuple[str, str]]


def transcript(command: list[str]) -> Transcript:
    ran = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=CHECKOUT, check=False)
    rows = [row for line in ran.stdout.splitlines() if len(row := line.split("\t")) == 4]
    if not rows:
        sys.exit(f"{' '.join(command)} made no call:\n{ran.stderr}")
    return {(int(step), question): (answer, kind) for step, kind, question, answer in rows}


def compare(theirs: Transcript, ours: Transcript) -> Iterator[tuple[str, str, str]]:
    """Each question with both answers, for as long as the two runs have the same objects."""
    differing_step = None
    for (step, question), (answer, kind) in theirs.items():
        if (step, question) in ours:
            answers = answer, ours[step, question][0]
            yield question, *answers
            differing_step = step if answers[0] != answers[1] else differing_step
            if kind == "change" and answers.count("SUCCESS") == 1 and all(answers):
                return
        # After one difference a step may ask other things, as of an output that only one call gave.
        elif step != differing_step:
            yield question, answer, "it was not asked"
            return
    last = [next(reversed(it))[1] for it in (theirs, ours)]
    if last != ["the run.end"] * 2:
        yield "a run crashed or hung", f"ROCr's last question was {last[0]}", f"the library's was {last[1]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doorbell", required=True, help="the command to test, which must be below this checkout")
    parser.add_argument("--root", default="target/rocm7", help="a Debian root with ROCr 7.2, its headers and g++")
    parser.add_argument("--seeds", type=int, default=72, help="fewer leave some listed differences unseen")
    options = parser.parse_args()
    in_root = [str(CHECKOUT / ".ci/debian-root"), "run", options.root]
    program = CHECKOUT / "target/differential-calls"
    if not program.exists() or any(it.stat().st_mtime > program.stat().st_mtime for it in HERE.glob("*.[ch]*")):
        build = ["g++", "-std=c++23", str(HERE / "calls.cpp"), "-lhsa-runtime64", "-o", str(program)]
        subprocess.run([*in_root, *build], cwd=CHECKOUT, check=True)

    listed = tomllib.loads((HERE / "deliberate.toml").read_text())["difference"]
    unused = {pattern for entry in listed for pattern in entry["patterns"]}
    patterns = {it: re.compile(re.escape(it).replace(r"\*", ".*")) for it in unused}
    runs: list[tuple[str, list[str]]] = [(machine, []) for machine in MACHINES + OTHER_MACHINES]
    runs += [(MACHINES[seed // 6 % 2], [str(seed), str(STEPS)]) for seed in range(options.seeds)]
    tally, unlisted = Counter[str](), dict[str, str]()
    for machine, arguments in runs:
        # The library locks memory as ROCr does without shared virtual memory. With that, ROCr keeps no record of a lock.
        run = [
            *in_root,
            "env",
            "HSA_USE_SVM=0",
            options.doorbell,
            "run",
            "--checks",
            "off",
            "--keep-going",
            "--timeout",
            "60",
        ]
        calls = [*machine.split(), "--", str(program), "tests/kernels/basic.gfx90a.hsaco", *arguments]
        for question, theirs, ours in compare(transcript([*run, "--rocr=system", *calls]), transcript(run + calls)):
            text = f"{question}: {theirs} | {ours}"
            matches = {it for it in patterns if theirs != ours and patterns[it].fullmatch(text)}
            unused -= matches
            verdict = "the same" if theirs == ours else "deliberately different" if matches else "different"
            tally[verdict] += 1
            if verdict == "different":
                unlisted.setdefault(text, " ".join([machine, *arguments]))
    faults = [f"{text}    ({run})" for text, run in sorted(unlisted.items())]
    faults += [f"no longer differs: {it}" for it in sorted(unused)]
    print("answers:", ", ".join(f"{count} {verdict}" for verdict, count in tally.most_common()))
    sys.exit("\n".join(["question: ROCr | the drop-in library", *faults]) if faults else 0)


main()
