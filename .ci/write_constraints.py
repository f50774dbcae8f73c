"""Write a constraints file from pip's installation report: `write_constraints.py REPORT OUTPUT`."""

import json
import re
import sys
from pathlib import Path

HEADER = """\
# The tested versions, for `make` and CI. `make lock` regenerates this file.
# CUDA libraries and Triton are omitted: torch selects their versions, which differ between platforms.
"""
OMITTED_PACKAGES = re.compile(r"densebench|triton|(cuda|nvidia)-.*")


def main(report_path: Path, output_path: Path) -> None:
    versions = {}
    for package in json.loads(report_path.read_bytes())["install"]:
        name = re.sub(r"[-_.]+", "-", package["metadata"]["name"]).lower()
        if not OMITTED_PACKAGES.fullmatch(name):
            # A local version label, such as +cpu, exists on one index and platform only.
            versions[name] = package["metadata"]["version"].partition("+")[0]
    output_path.write_text(HEADER + "".join(f"{name}=={versions[name]}\n" for name in sorted(versions)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
