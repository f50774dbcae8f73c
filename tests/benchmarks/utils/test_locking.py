"""Locks between real processes, on a file system with `flock` and on one without."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.utils import locking
from benchmarks.utils.locking import is_lock_held, try_acquire_lock
from tests.support.fault_injection import wait_until

LOCK_PATH = Path("run [1]/.lock")
PREAMBLE = """
import fcntl, os, signal, sys, time
from pathlib import Path
from benchmarks.utils import locking

def fail_flock(*arguments):
    raise OSError(int(sys.argv[2]), "flock is not supported")

if int(sys.argv[2]):
    fcntl.flock = fail_flock
locking.HEARTBEAT_INTERVAL_SECONDS = 0.02
signal.signal(signal.SIGTERM, lambda *_: None)
path = Path(sys.argv[1])
"""
HOLD = """
lock = locking.try_acquire_lock(path)
print(lock is not None, flush=True)
sys.stdin.read()
"""
CONTEND = """
print(True, flush=True)
sys.stdin.readline()
for _ in range(10):
    while not (lock := locking.try_acquire_lock(path)):
        time.sleep(int.from_bytes(os.urandom(1)) / 50_000)
    with lock:
        count = int(Path("counter").read_text())
        time.sleep(0.005)
        Path("counter").write_text(str(count + 1))
"""


@pytest.fixture
def start_process(flock_errno, monkeypatch):
    """Make `flock` fail with `flock_errno` unless that is 0, here and in the processes that are started."""

    def fail_flock(*arguments):
        raise OSError(flock_errno, "flock is not supported")

    if flock_errno:
        monkeypatch.setattr(fcntl, "flock", fail_flock)
    monkeypatch.setattr(locking, "CONFIRMATION_SECONDS", 0)
    processes = []

    def start_script(source=HOLD):
        command = [sys.executable, "-c", PREAMBLE + source, LOCK_PATH, str(flock_errno)]
        process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        assert process.stdout.readline() == "True\n"
        processes.extend(process.children())
        return process

    yield start_script
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def get_lease():
    (lease,) = LOCK_PATH.parent.glob(".lock.lease-*")
    return lease


def expire_lease():
    modification_time = time.time() - locking.LEASE_TIMEOUT_SECONDS - 1
    os.utime(get_lease(), (modification_time, modification_time))


def suspend_process(process):
    process.suspend()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED)


with_and_without_flock = pytest.mark.parametrize("flock_errno", [0, errno.ENOSYS])
without_flock = pytest.mark.parametrize("flock_errno", [errno.ENOSYS])


@pytest.mark.parametrize("flock_errno", [0, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_lock_is_exclusive_until_its_holder_is_killed(start_process):
    holder = start_process()
    assert is_lock_held(LOCK_PATH)
    assert try_acquire_lock(LOCK_PATH) is None
    holder.kill()
    holder.wait()
    with wait_until(lambda: try_acquire_lock(LOCK_PATH)):
        assert is_lock_held(LOCK_PATH)
        assert try_acquire_lock(LOCK_PATH) is None
    assert not is_lock_held(LOCK_PATH)
    assert list(LOCK_PATH.parent.iterdir()) == [LOCK_PATH]


@with_and_without_flock
def test_concurrent_processes_never_hold_the_lock_together(start_process):
    Path("counter").write_text("0")
    processes = [start_process(CONTEND) for _ in range(3)]
    for process in processes:
        process.stdin.close()
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert Path("counter").read_text() == "30"


@without_flock
def test_the_lease_of_a_crashed_host_expires(start_process):
    holder = start_process()
    (heartbeat,) = holder.children()
    suspend_process(heartbeat)
    heartbeat.kill()
    holder.kill()
    holder.wait()
    assert is_lock_held(LOCK_PATH)
    assert try_acquire_lock(LOCK_PATH) is None
    expire_lease()
    assert not is_lock_held(LOCK_PATH)
    try_acquire_lock(LOCK_PATH).release()
    assert list(LOCK_PATH.parent.iterdir()) == [LOCK_PATH]


@without_flock
def test_a_signaled_or_suspended_holder_keeps_its_lease(start_process):
    holder = start_process()
    for process in (holder, *holder.children()):
        process.terminate()
    suspend_process(holder)
    expire_lease()
    wait_until(lambda: is_lock_held(LOCK_PATH))
    assert try_acquire_lock(LOCK_PATH) is None


@without_flock
def test_a_live_lease_survives_clock_skew(start_process, monkeypatch):
    holder = start_process()
    (heartbeat,) = holder.children()
    suspend_process(heartbeat)
    expire_lease()
    real_sleep = time.sleep

    def wait_for_renewal(seconds):
        monkeypatch.setattr(time, "sleep", real_sleep)
        heartbeat.resume()
        wait_until(lambda: time.time() - get_lease().stat().st_mtime < 60)

    monkeypatch.setattr(locking, "LEASE_TIMEOUT_SECONDS", -3600)  # as if this host's clock were ahead
    monkeypatch.setattr(time, "sleep", wait_for_renewal)
    assert try_acquire_lock(LOCK_PATH) is None
    assert holder.poll() is None


@without_flock
def test_a_frozen_host_that_lost_its_lease_kills_the_holder_on_resuming(start_process):
    holder = start_process()
    (heartbeat,) = holder.children()
    suspend_process(heartbeat)
    expire_lease()
    with try_acquire_lock(LOCK_PATH):
        heartbeat.resume()
        assert holder.wait(60) == -signal.SIGKILL
        assert is_lock_held(LOCK_PATH)
