"""Two hosts, as two network namespaces that are joined to each other and to nothing else."""

import copy
import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from jobs import TRAIN, assert_matches
from runs import weights_file

ADDRESSES = ("192.0.2.1", "192.0.2.2")
LINK = "weft0"


def ip(*args):
    return subprocess.run(["ip", *args], capture_output=True, text=True, check=True).stdout


def link_of(host):
    return json.loads(ip("-n", host, "-json", "-statistics", "link", "show", LINK))[0]


@pytest.fixture
def hosts():
    if not shutil.which("ip"):
        pytest.skip("needs the ip command, from iproute2")
    names = [f"weft-test-{os.getpid()}-{index}" for index in range(2)]
    with ExitStack() as stack:
        try:
            for name in names:
                ip("netns", "add", name)
                stack.callback(ip, "netns", "delete", name)
            far_end = ("peer", "name", LINK, "netns", names[1])
            ip("-n", names[0], "link", "add", LINK, "type", "veth", *far_end)
            ip("netns", "exec", names[1], "unshare", "--uts", "true")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"needs the rights to make network namespaces: {error.stderr.strip()}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", LINK)
            for link in (LINK, "lo"):
                ip("-n", name, "link", "set", link, "up")
        deadline = time.monotonic() + 30
        while any(link_of(name)["operstate"] != "UP" for name in names):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        yield names


def write_script(name, text):
    path = Path(name).absolute()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.slow
def test_two_hosts_train_over_tcp(weft, mpirun, hosts):
    near = write_script("near", f'exec ip netns exec {hosts[0]} {mpirun.binary} "$@"')
    # In place of ssh: it drops the options and the address, and takes a host name of its own.
    far = write_script(
        "far",
        f'while [ "$1" != {ADDRESSES[1]} ]; do shift || exit; done; shift\n'
        f'exec ip netns exec {hosts[1]} unshare --uts sh -c "hostname far; $*"',
    )
    over_tcp = {
        "OMPI_MCA_plm_rsh_agent": far,
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": LINK,
        "OMPI_MCA_oob_tcp_if_include": LINK,
        "HYDRA_LAUNCHER_EXEC": far,
        "HYDRA_IFACE": LINK,
        "UCX_TLS": "self,tcp",
        "UCX_NET_DEVICES": LINK,
    }
    args = [*TRAIN, "train.steps=10", "checkpoint.every=5"]
    launch = copy.copy(mpirun)
    launch.binary = near
    launch(2, "-host", ",".join(ADDRESSES), weft.binary, *args, "run.dir=many", env=over_tcp)
    weft(*args, "run.dir=one")
    assert_matches("many", "one")

    # Each step, the far rank sends at least its half of the weights.
    assert link_of(hosts[1])["stats64"]["tx"]["bytes"] > 10 * weights_file("one").stat().st_size / 2
