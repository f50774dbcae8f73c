"""Removal of the inherited process state that would redirect a W&B run or leak a credential into it."""

import os
import re
import sys

QUIET_VARIABLES = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
ALLOWED_VARIABLES = {
    # Any other variable can replace a run's id, name or config, or attach to another process's service.
    "WANDB_": re.compile(
        r"MODE|PROJECT|ENTITY|ORGANIZATION|TAGS|NOTES|HOST|USERNAME|USER_EMAIL"
        r"|API_KEY|IDENTITY_TOKEN_FILE|CREDENTIALS_FILE|(BASE|APP)_URL|HTTPS?_PROXY|INSECURE_DISABLE_SSL"
        r"|(CONFIG|DATA|CACHE|ARTIFACT)_DIR|SILENT|QUIET|(CORE_)?DEBUG|ERROR_REPORTING|\w+_TIMEOUT"
        r"|IGNORE_GLOBS|DISABLE_(GIT|CODE)|ENABLE_DCGM_PROFILING"
        r"|X?_(PROXIES|EXTRA_HTTP_HEADERS|SERVICE_(WAIT|TRANSPORT)|SAVE_REQUIREMENTS)"
        r"|X?_(DISABLE|STATS|GRAPHQL|FILE_STREAM|FILE_TRANSFER)_\w+"
    ),
    # wandb-core logs every variable with this prefix. SLURM_JWT and SLURM_EXPORT_ENV hold credentials.
    "SLURM_": re.compile(
        r"CONF|CLUSTER_NAME|JOBID|JOB_(ID|NAME|ACCOUNT|PARTITION|QOS|NODELIST|NUM_NODES|GPUS|(START|END)_TIME)"
        r"|ARRAY_(JOB|TASK)_ID|STEP_(ID|GPUS|NODELIST)|RESTART_COUNT|NODELIST|NNODES|NTASKS|NPROCS"
        r"|(PROC|LOCAL|NODE)ID|(CPUS|GPUS|MEM|N?TASKS)_(PER|ON)_(NODE|TASK|CPU|GPU)|TMPDIR|SUBMIT_DIR"
    ),
}


def is_variable_allowed(name: str) -> bool:
    """Return whether the W&B client may see the environment variable `name`."""
    return all(
        pattern.fullmatch(name.removeprefix(prefix))
        for prefix, pattern in ALLOWED_VARIABLES.items()
        if name.startswith(prefix)
    )


def get_client_environment() -> dict[str, str]:
    """Return the environment for a process that uses the W&B client. An empty WANDB_* value is unset."""
    return QUIET_VARIABLES | {
        name: value
        for name, value in os.environ.items()
        if is_variable_allowed(name) and (value or not name.startswith("WANDB_"))
    }


def sanitize_process() -> None:
    """Apply `get_client_environment` to this process, and clear its command-line arguments.

    The client reads both from the process and has no setting to override them. They are not restored,
    because it reads them again whenever it restarts its service.
    """
    environment = get_client_environment()
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
    del sys.argv[1:]
