"""The runners must fail when they cannot vouch for a pass. The programs here need a C compiler, and no GPU."""

import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent

TABLE = """
toolchain.plain = { suffix = ".c", compile = "{root}/compile", root = "%s", targets = ["gfx90a"], levels = ["-O2"] }
program."sample.c" = { lists = true, flags = "%s" }
"""
COMPILER = """#!/bin/sh
[ "$1" != --version ] || exec cat "$0.version"
echo built >>"$0.log"
for word; do shift; case $word in --offload-arch=*) ;; *) set -- "$@" "$word" ;; esac; done
exec cc "$@"
"""
# It stands for the command, so that these tests are of the runner alone.
DOORBELL = """#!/bin/sh
while [ ! -f "$1" ]; do shift; done
exec "$@"
"""
SOURCE = r"""#include <stdio.h>
#include "sample.h"
int main(int argc, char **argv) {
  if (argc == 1) return fputs(LISTING, stdout), STATUS;
  if (argc == 3) return fputs("; no findings\n", stderr), 0;
  return fputs("error[lds-race]: at sample.c:" LINE "\n", stderr), 66;  // racy
}
"""
GOOGLE_TEST = """#!/bin/sh
[ "$1" != --gtest_list_tests ] || { printf 'Suite.\\n  first\\n  second\\n'; exit %d; }
printf '[ RUN      ] Suite.first\\n[       OK ] Suite.first\\n[ RUN      ] Suite.second\\n'
%s
"""
PASS = "echo '[       OK ] Suite.second'"


class Runners(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.write("cases.toml", TABLE % (self.folder, ""))
        self.write("compile", COMPILER)
        self.write("compile.version", "1")
        self.write("doorbell", DOORBELL)
        self.write("doorbell-hsa", "")
        self.write("sample.c", SOURCE)
        self.header()

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def header(self, listing=r"racy:error:lds-race\nlegal:\n", status=0, line=6):
        self.write("sample.h", f'#define LISTING "{listing}"\n#define STATUS {status}\n#define LINE "{line}"\n')

    def expect(self, status, text, *command):
        ran = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(ran.returncode, status, ran)
        self.assertIn(text, ran.stdout + ran.stderr)

    def cases(self, status, text, *only):
        options = ["--table=cases.toml", "--doorbell=doorbell", "--out=out"]
        self.expect(status, text, HERE / "cases.py", "plain", *options, *only)

    def test_a_listing_that_is_empty_failed_or_malformed_fails(self):
        self.header(listing="")
        self.cases(1, "lists no cases")
        self.header(status=3)
        self.cases(1, "with status 3")
        self.header(listing="racy:lds-race")
        self.cases(1, "NAME:SEVERITY:KIND")

    def test_the_wrong_kind_or_line_fails_and_so_does_a_name_that_picks_nothing(self):
        self.cases(1, "no case was run", "sample:absent")
        self.header(listing="racy:error:global-race")
        self.cases(1, "lacks 'error[global-race]")
        self.header(line=60)
        self.cases(1, "lacks sample.c:6")

    def test_a_program_is_rebuilt_just_when_an_input_changes(self):
        changes = [
            (1, lambda: None),
            (1, lambda: self.write("sample.c", SOURCE)),
            (2, lambda: self.write("sample.c", SOURCE + "\n")),
            (3, lambda: self.header(listing=r"racy:error:lds-race\nother:\n")),
            (4, lambda: self.write("cases.toml", TABLE % (self.folder, "-DMORE"))),
            (5, lambda: self.write("compile.version", "2")),
        ]
        for builds, change in changes:
            change()
            self.cases(0, "3 runs of 1 builds")
            self.assertEqual((self.folder / "compile.log").read_text().count("built"), builds)

    def test_a_suite_that_hangs_crashes_or_cannot_list_fails(self):
        for listing, ending, status, text in [
            (0, PASS, 0, "2 passed"),
            (1, PASS, 1, "with status 1"),
            (0, "sleep 600", 1, "out of time: Suite.second"),
            (0, f"{PASS}; sleep 600", 1, "hung after Suite.second"),
            (0, f"{PASS}; exit 139", 1, "ended with status 139"),
        ]:
            self.write("suite", GOOGLE_TEST % (listing, ending))
            self.expect(status, text, HERE / "suites.py", "./suite", "--seconds=2", "--", "env")


if __name__ == "__main__":
    unittest.main()
