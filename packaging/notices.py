#!/usr/bin/env python3
"""Prints the licence notices of all that is linked into the static binary. Its argument is the target's triple."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)([-._].*)?", re.IGNORECASE)
# What a static link adds, as Debian describes it.
SYSTEM = {
    "The GNU C Library": Path("/usr/share/doc/libc6/copyright"),
    "The GNU C Library's licence": Path("/usr/share/common-licenses/LGPL-2.1"),
}


def run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def licence_files(crate: Path) -> list[Path]:
    """Also those of any C library that it bundles."""
    return sorted(path for path in crate.rglob("*") if path.is_file() and path.suffix != ".rs" and LICENCE_FILE.fullmatch(path.name))


def main(triple: str) -> None:
    tree = run("cargo", "tree", "--locked", "--target", triple, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()[1:]}
    metadata = json.loads(run("cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", triple))
    users: dict[str, list[str]] = defaultdict(list)

    print("pooled-static's binary holds Rust's standard library (MIT OR Apache-2.0), the GNU C Library (LGPL-2.1-or-later),")
    print("GCC's runtime (GPL-3.0-or-later WITH GCC-exception-3.1) and these crates:\n")
    for package in metadata["packages"]:
        name, version = package["name"], package["version"]
        if (name, f"v{version}") in linked:
            print(f"  {name} {version}: {package['license']}; {package['repository'] or 'no repository named'}")
            for path in licence_files(Path(package["manifest_path"]).parent):
                users[path.read_text(errors="replace").strip()].append(f"{name} {version}")
    for title, path in SYSTEM.items():
        users[path.read_text().strip()].append(title)
    for text, names in users.items():
        print(f"\n{'=' * 80}\n{', '.join(dict.fromkeys(names))}\n{'=' * 80}\n\n{text}")


if __name__ == "__main__":
    main(*sys.argv[1:])
