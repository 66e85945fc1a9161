#!/usr/bin/env python3
"""Builds the programs of cases.toml with one toolchain, and checks doorbell's verdict on each of their cases."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
LEVELS = ("-O2", "-O0")
ERROR_FINDING = 66
NO_FINDINGS = "; no findings\n"


class Failure(Exception):
    """A program could not be built or listed, or its cases are malformed."""


@dataclass(frozen=True)
class Toolchain:
    name: str
    compile: str
    targets: Sequence[str]
    link: str = ""
    target_flag: str = "--offload-arch="
    prefix: str = ""
    root: str = ""
    has_own_files: bool = False
    suffix: str = ".hip"
    levels: Sequence[str] = LEVELS
    never_checked: Sequence[str] = ()


@dataclass(frozen=True)
class Program:
    source: Path
    lists: bool = False
    toolchains: Sequence[str] = ()
    levels: Sequence[str] = LEVELS
    levels_on: dict[str, Sequence[str]] = field(default_factory=dict)
    not_on: Sequence[str] = ()
    flags: str = ""
    options: str = ""
    environment: str = ""
    environment_on: dict[str, str] = field(default_factory=dict)
    prints: Sequence[str] = ()
    avoids: Sequence[str] = ()
    shares_pages: bool = False
    marks: bool = True

    def places(self, marker: str) -> list[str]:
        """FILE:LINE for each line whose comment names `marker`."""
        lines = enumerate(self.source.read_text().splitlines(), 1)
        comments = ((number, line.rpartition("// ")[2]) for number, line in lines if "// " in line)
        numbers = [number for number, text in comments if marker in text.partition(":")[0].split(", ")]
        if not numbers:
            raise Failure(f"no line of {self.source.name} ends in `// {marker}`")
        return [f"{self.source.name}:{number}" for number in numbers]


@dataclass(frozen=True)
class Run:
    program: str
    arguments: str = ""
    options: str = ""
    toolchains: Sequence[str] = ()
    status: int = 0
    says: Sequence[str] = ()
    prints: Sequence[str] = ()
    lines: Sequence[str] = ()


@dataclass(frozen=True)
class Build:
    """One binary, which holds the code of all its targets so that the host's part is compiled once."""

    program: Program
    level: str
    targets: Sequence[str]


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "absent"


class Runner:
    def __init__(
        self, toolchain: Toolchain, root: Path, doorbell: Path, out: Path, rocr: str = "", seeds: str = ""
    ) -> None:
        self.rocr, self.seeds = rocr, seeds
        self.toolchain, self.root, self.doorbell, self.out = toolchain, root, doorbell, out
        self.compiler_version = self.call([*self.words(toolchain.compile), "--version"]).stdout

    def words(self, text: str) -> list[str]:
        return [word.format(root=self.root) for word in text.split()]

    def call(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        whole = [*self.words(self.toolchain.prefix), *command]
        return subprocess.run(
            whole, cwd=CHECKOUT, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        """Of files as the compiler names them."""

        def outside(path: Path) -> Path:
            is_in_root = self.toolchain.has_own_files and not path.is_relative_to(CHECKOUT)
            return self.root / path.relative_to("/") if is_in_root else path

        return {name: digest_of(outside(CHECKOUT / name)) for name in names}

    def compile(self, build: Build) -> Path:
        """Reuses a binary only if the compiler, its command and every file that it read are unchanged."""
        source = build.program.source
        command = [*self.words(self.toolchain.compile), build.level, "-g"]
        command += [self.toolchain.target_flag + target for target in build.targets]
        command += [str(source), *self.words(build.program.flags), *self.words(self.toolchain.link)]
        key = hashlib.sha256(json.dumps([self.compiler_version, command]).encode()).hexdigest()[:12]
        binary = self.out / f"{source.stem}{build.level}-{key}"
        record, rule = binary.with_suffix(".inputs"), binary.with_suffix(".d")
        if binary.exists() and record.exists():
            inputs = json.loads(record.read_text())
            if inputs == self.digests(list(inputs)):
                return binary
        record.unlink(missing_ok=True)
        # Remembered from here on, so that an edit during the build is not taken to be in it.
        digest_of(source)
        built = self.call([*command, "-MD", "-MF", str(rule), "-o", str(binary)])
        if built.returncode != 0:
            raise Failure(f"it does not build: {shlex.join(command)}\n{built.stdout}{built.stderr}")
        headers = shlex.split(rule.read_text().replace("\\\n", " ").partition(": ")[2])
        record.write_text(json.dumps(self.digests([str(source), *headers])))
        return binary

    def listed(self, build: Build, binary: Path) -> Iterator[Run]:
        name = build.program.source.name
        listing = self.call([str(self.doorbell), "run", "--device", build.targets[0], "--timeout", "300", str(binary)])
        if listing.returncode != 0 or not listing.stdout.strip():
            raise Failure(f"it lists no cases, with status {listing.returncode}\n{listing.stdout}{listing.stderr}")
        for line in listing.stdout.splitlines():
            if not (parts := re.fullmatch(r"([\w-]+):(?:(error|warning):([a-z-]+))?", line)):
                raise Failure(f"it lists `{line}`, and not NAME:SEVERITY:KIND or NAME:")
            case, severity, kind = parts.groups()
            yield Run(name, f"{case} fixed", says=[NO_FINDINGS])
            if kind:
                status = ERROR_FINDING if severity == "error" else 0
                yield Run(name, case, status=status, says=[f"{severity}[{kind}]: "], lines=[case] * build.program.marks)

    def check(self, program: Program, binary: Path, target: str, run: Run) -> str:
        """What is wrong with one run, or nothing."""
        command = ["env", *program.environment.split(), *program.environment_on.get(target, "").split()]
        options = f"{program.options} {run.options}".split()
        command += [str(self.doorbell), "run", "--gpus", "2", "--require-dispatch", *options]
        command += ["--rocr", self.rocr] if self.rocr else []
        command += ["--seeds", self.seeds] if self.seeds else []
        command += [] if "--device" in options else ["--device", target]
        command += [] if "--timeout" in options else ["--timeout", "900"]
        command += ["--", str(binary), *run.arguments.split()]
        places = [place for marker in run.lines for place in program.places(marker)]
        ran = self.call(command)
        gaps = [*self.toolchain.never_checked, *["the host's"] * program.shares_pages]
        gaps += ["which a driver cannot see"] if self.rocr else []
        gaps += ["that the seed repeats"] if self.seeds else []
        if all(any(gap in line for gap in gaps) for line in re.findall(r"not checked\b.*:.*", ran.stderr)):
            ran.stderr = re.sub(r"; \d+ things? not checked\n", NO_FINDINGS, ran.stderr)
        faults = [f"the status is {ran.returncode}, and not {run.status}"] if ran.returncode != run.status else []
        faults += [f"stderr lacks {part!r}" for part in run.says if part not in ran.stderr]
        faults += [f"stderr lacks {place}" for place in places if not re.search(rf"{re.escape(place)}\b", ran.stderr)]
        faults += [f"stdout lacks {part!r}" for part in run.prints if part not in ran.stdout]
        faults += [f"stderr has {word!r}" for word in program.avoids if word in ran.stderr]
        return f"{'; '.join(faults)}\n$ {shlex.join(command)}\n{ran.stdout}{ran.stderr}" if faults else ""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolchain", help="a toolchain of the table, such as hip5, hip6, rocm7 or openmp")
    parser.add_argument("only", nargs="*", metavar="PROGRAM[:CASE]", help="as in device or 'host:legal-*'")
    parser.add_argument("--target", action="append", help="in place of the toolchain's; may be repeated")
    parser.add_argument("--level", action="append", help="only this one, as in --level=-O2")
    parser.add_argument("--root", type=Path, help="where the toolchain is installed")
    parser.add_argument("--doorbell", type=Path, default=CHECKOUT / "target/debug/doorbell")
    parser.add_argument("--rocr", default="", help="run only the right programs, and on this ROCr, as in system")
    parser.add_argument("--seeds", default="", help="schedule the threads with each of these, as in 0..100")
    parser.add_argument("--table", type=Path, default=Path(__file__).with_suffix(".toml"))
    parser.add_argument("--out", type=Path, default=CHECKOUT / "target/clients", help="where builds are kept")
    parser.add_argument("--repeat", type=int, default=1, help="run each case this many times")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_intermixed_args()


def main() -> int:
    options, started = parse_options(), time.monotonic()
    table = tomllib.loads(options.table.read_text())
    if options.toolchain not in table["toolchain"]:
        sys.exit(f"there is no toolchain `{options.toolchain}`; there are: {', '.join(table['toolchain'])}")
    toolchain = Toolchain(options.toolchain, **table["toolchain"][options.toolchain])
    programs = {name: Program(options.table.resolve().parent / name, **row) for name, row in table["program"].items()}
    further = [Run(**row) for row in table.get("run", [])]
    rows: list[Program | Run] = [*programs.values(), *further]
    unknown = {name for row in rows for name in row.toolchains} - table["toolchain"].keys()
    if unknown := unknown | {run.program for run in further} - programs.keys():
        sys.exit(f"the table names what it does not define: {', '.join(sorted(unknown))}")
    wanted = [word.partition(":")[::2] for word in options.only or ["*"]]
    unused = set(wanted)

    def is_ours(row: Program | Run) -> bool:
        return not row.toolchains or toolchain.name in row.toolchains

    builds = [
        Build(program, level, targets)
        for program in programs.values()
        if program.source.suffix == toolchain.suffix and is_ours(program)
        if any(fnmatch(program.source.stem, name) for name, _ in wanted)
        if (targets := [it for it in options.target or toolchain.targets if it not in program.not_on])
        for level in options.level or toolchain.levels
        if level in program.levels_on.get(toolchain.name, program.levels)
    ]

    def prepare(build: Build) -> tuple[Path, list[Run]]:
        program, binary = build.program, runner.compile(build)
        plain = [Run(program.source.name, says=[NO_FINDINGS], prints=program.prints)]
        runs = list(runner.listed(build, binary)) if program.lists else plain
        return binary, runs + [run for run in further if run.program == program.source.name and is_ours(run)]

    def is_wanted(program: Program, run: Run) -> bool:
        case = run.arguments.partition(" ")[0]
        matches = {it for it in wanted if fnmatch(program.source.stem, it[0]) and fnmatch(case, it[1] or "*")}
        unused.difference_update(matches)
        return bool(matches) and (not options.rocr or NO_FINDINGS in run.says)

    out = options.out.resolve() / toolchain.name
    out.mkdir(parents=True, exist_ok=True)
    failures, checks = [], []

    def fail(name: str, problem: object) -> None:
        failures.append(name)
        print(f"FAILED: {name}: {problem}", flush=True)

    # A copy of the command is safe from a rebuild, and lies where a toolchain with its own files can see it.
    with tempfile.TemporaryDirectory(dir=out) as copy, ThreadPoolExecutor(options.jobs) as pool:
        for ending in ("", "-hsa", *["-kfd"] * bool(options.rocr)):
            shutil.copy(f"{options.doorbell}{ending}", f"{copy}/doorbell{ending}")
        root = (options.root or CHECKOUT / toolchain.root).resolve()
        runner = Runner(toolchain, root, Path(copy, "doorbell"), out, options.rocr, options.seeds)
        for build, prepared in [(build, pool.submit(prepare, build)) for build in builds]:
            name = f"{build.program.source.name} {build.level}"
            try:
                binary, runs = prepared.result()
            except Failure as problem:
                fail(name, problem)
                continue
            checks += [
                (f"{name} {target} {run.arguments}", pool.submit(runner.check, build.program, binary, target, run))
                for run in runs * options.repeat
                if is_wanted(build.program, run)
                for target in build.targets
            ]
        for name, check in checks:
            try:
                fault = check.result()
            except Failure as problem:
                fault = str(problem)
            if fault:
                fail(name, fault)
    for pattern in sorted(unused):
        fail(":".join(pattern), "no case was run")
    seconds = time.monotonic() - started
    print(f"{toolchain.name}: {len(checks)} runs of {len(builds)} builds in {seconds:.0f} s, {len(failures)} failed")
    print("".join(f"  {name}\n" for name in failures), end="")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
