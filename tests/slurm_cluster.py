"""A real Slurm of one node, which lives in a temporary folder and listens on loopback alone.

It has its own munge key, socket and slurm.conf, so it never meets a Slurm that the machine runs.
"""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

DAEMON_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"])

# With NoInAddrAny, Slurm listens wherever the host's name leads, and in a container or on a server
# that is not loopback. So its programs are told another name, which unlike a namespace of their own
# takes no privilege.
HOST = "localhost"
ADDRESS = "127.0.0.1"
RENAMING = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME": HOST}

# The node claims more than the machine may have. Jobs in `urgent` pre-empt those in `main`, which
# get notice, and those in `abrupt`, which get none. cred_expire is how long a requeued job must
# wait, and 5 is its least. MPI names its shared memory after the job's id, so clusters that run
# side by side count from different ones.
CONFIG = """\
ClusterName=weft
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
FirstJobId={ports[0]}000
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
TmpFS={folder}/tmp
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
PriorityType=priority/multifactor
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MessageTimeout=60
ReturnToService=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr={address} CPUs={cpus} RealMemory=16384 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=300
PartitionName=abrupt Nodes=ALL PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def find_daemon(name):
    program = shutil.which(name, path=DAEMON_PATH)
    return program or pytest.fail(f"{name} is not installed: `make test` installs it")


class Cluster:
    """Slurm's own commands, run on this cluster. `environment` leads other programs to it."""

    cpus = 8

    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = {**environment, **RENAMING, "SLURM_CONF": str(folder / "slurm.conf")}
        self.daemons = []

    def __call__(self, *command, check=True):
        result = subprocess.run(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env={**os.environ, **self.environment},
            timeout=120,
            check=False,
        )
        if check and result.returncode != 0:
            pytest.fail(f"{command} exited {result.returncode}:\n{result.stderr}")
        return result.stdout.strip()

    def field(self, job, name):
        """One of squeue's --Format fields, such as State or RestartCnt."""
        return self("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:0")

    def wait_until(self, condition):
        deadline = time.monotonic() + 240
        while not condition():
            if time.monotonic() > deadline or any(d.poll() is not None for d in self.daemons):
                logs = (f"{log}:\n{log.read_text()[-3000:]}" for log in self.folder.glob("*.log"))
                pytest.fail("Slurm did not get there:\n" + "\n".join(logs))
            time.sleep(0.1)

    def wait_for_end(self, job):
        """Returns the job's last state."""
        self.wait_until(lambda: str(job) not in self.jobs())
        return self.field(job, "State")

    def jobs(self):
        """Those that are queued, running or being cleaned up."""
        return self("squeue", "--noheader", "--format=%i").split()

    def cancel_all(self):
        if jobs := self.jobs():
            self("scancel", *jobs, check=False)
            self.wait_until(lambda: not self.jobs())

    @contextmanager
    def daemon(self, name, *arguments):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [find_daemon(name), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={**os.environ, **self.environment},
            )
        self.daemons.append(process)
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(timeout=30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((ADDRESS, 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]


def cgroup_plugin():
    """The cluster uses no control groups, yet slurmd's default wants them mounted, and on version 2
    asks systemd for a scope. Before 24.05 that cannot be turned off, but v1 is idle until used."""
    words = subprocess.check_output([find_daemon("slurmd"), "-V"], text=True)
    return "disabled" if int(words.split()[-1].split(".")[0]) >= 24 else "cgroup/v1"


def write_files(folder):
    folder.chmod(0o755)  # munged insists
    for name in ("state", "spool", "tmp"):
        (folder / name).mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    for name in ("gpu0", "gpu1"):  # Slurm counts a GPU only if it has a file
        (folder / name).touch()
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    (folder / "cgroup.conf").write_text(f"CgroupPlugin={cgroup_plugin()}\n")
    (folder / "slurm.conf").write_text(
        CONFIG.format(
            folder=folder,
            host=HOST,
            address=ADDRESS,
            ports=free_ports(2),
            user=getpass.getuser(),
            cpus=Cluster.cpus,
        )
    )


@contextmanager
def running_cluster(environment):
    # Not under pytest's folders: those are private, and too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="weft-slurm-") as name, ExitStack() as stack:
        folder = Path(name)
        write_files(folder)
        cluster = Cluster(folder, environment)
        if cluster(sys.executable, "-Sc", "import socket; print(socket.gethostname())") != HOST:
            pytest.fail("libnss-wrapper is not installed: `make test` installs it")
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        listener = folder / "munge.socket"
        munge = ("--foreground", f"--origin={ADDRESS}", f"--socket={listener}", *files)
        stack.enter_context(cluster.daemon("munged", *munge))
        cluster.wait_until(listener.exists)
        stack.enter_context(cluster.daemon("slurmctld", "-D"))
        cluster.wait_until(lambda: "UP" in cluster("scontrol", "ping", check=False))
        stack.enter_context(cluster.daemon("slurmd", "-D"))
        cluster.wait_until(lambda: cluster("sinfo", "--noheader", "--format=%t") == "idle")
        stack.callback(cluster.cancel_all)
        yield cluster
