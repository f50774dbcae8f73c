"""Shell scripts that replace SLURM's programs and keep their state in the working directory."""

import os
from pathlib import Path

SCRIPTS = {
    "sinfo": "cat partitions",
    "squeue": "cat queue",
    "srun": "",
    "scontrol": 'echo "$@" >> calls',
    "scancel": 'echo "cancel $1" >> calls; sed -i.old "/|$1|/d" queue',
    "sbatch": """
        if grep -q -e --colour "$1"; then echo "sbatch: unrecognized option '--colour'" >&2; exit 1; fi
        n=$(($(ls scripts | wc -l) + 1)); cp "$1" scripts/$n; env > environment
        echo "$(sed -n 's/^#SBATCH --job-name=//p' "$1")|$n|PENDING|Priority" >> queue
        echo "Submitted batch job $n"
    """,
}


def install_fake_slurm(monkeypatch):
    """Put the scripts on PATH, with an empty queue and one partition without GPUs."""
    for name in ("bin", "scripts"):
        Path(name).mkdir()
    for name, script in SCRIPTS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    Path("partitions").write_text("main*|4|infinite|(null)\n")
    Path("queue").touch()
    Path("calls").touch()
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
