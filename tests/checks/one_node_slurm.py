"""A private SLURM on loopback: its key, state and logs stay in one directory."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.fault_injection import is_alive, wait_until

DAEMONS = ("munged", "slurmctld", "slurmd")
CLUSTER_CONFIG_PATHS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm/conf",
    "/run/slurm/conf-cache",
)
CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID", "SLURM_CLUSTERS")
CONFIG_TEMPLATE = """\
ClusterName=densebench
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.socket,cred_expire=10
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=check Nodes=ALL Default=YES
"""


def detect_cluster():
    """Return evidence that this machine is part of a SLURM cluster, or None."""
    indicators = [f"{path} exists" for path in CLUSTER_CONFIG_PATHS if Path(path).exists()]
    indicators += [f"{name} is set" for name in CLUSTER_VARIABLES if os.environ.get(name)]
    running = {process.info["name"] for process in psutil.process_iter(["name"]) if is_alive(process)}
    indicators += [
        f"{name} is running" for name in ("slurmctld", "slurmd", "slurmdbd", "sackd") if name in running
    ]
    return next(iter(indicators), None)


def check_machine():
    """Exit unless a private SLURM can run here without affecting an existing one."""
    if indicator := detect_cluster():
        sys.exit(f"This machine seems to belong to a cluster ({indicator}), so nothing was stack or changed.")
    os.environ["PATH"] += ":/usr/sbin"
    if not all(map(shutil.which, (*DAEMONS, "sbatch"))):
        sys.exit("This check needs SLURM and munge. On Debian: apt-get install slurm-wlm munge")
    if os.geteuid():
        sys.exit("slurmd must run as root. Use a container or a spare machine.")
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        sys.exit(f"SLURM listens on the hostname's address. Resolve {socket.gethostname()} to 127.0.0.1.")


def get_command_output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def start_daemon(directory, *command):
    with (directory / f"{command[0]}.log").open("a") as log:
        process = psutil.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        process.terminate()
        for survivor in psutil.wait_procs([process], 20)[1]:
            survivor.kill()


@contextmanager
def start_cluster(directory):
    """Yield the daemon processes. SLURM's commands find the cluster through SLURM_CONF."""
    for name in ("state", "spool"):
        (directory / name).mkdir(parents=True)
    key_path = directory / "munge.key"
    key_path.touch(0o600)
    key_path.write_bytes(os.urandom(128))
    host = socket.gethostname().partition(".")[0]
    ports = (find_free_port(), find_free_port())
    (directory / "slurm.conf").write_text(CONFIG_TEMPLATE.format(host=host, ports=ports, directory=directory))
    os.environ["SLURM_CONF"] = str(directory / "slurm.conf")
    files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as stack:
        munge = ("munged", "--foreground", "--force", f"--socket={directory}/munge.socket", *files)
        daemons = [stack.enter_context(start_daemon(directory, *munge))]
        wait_until((directory / "munge.socket").exists, 20)
        daemons += [stack.enter_context(start_daemon(directory, name, "-D")) for name in DAEMONS[1:]]
        stack.callback(lambda: wait_until(lambda: not get_command_output("squeue", "--noheader")))
        stack.callback(get_command_output, "scancel", "--user=root")
        wait_until(lambda: get_command_output("sinfo", "--noheader", "--format=%t") == "idle", 60)
        yield daemons
