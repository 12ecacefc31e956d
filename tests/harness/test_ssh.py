"""Share a run over a real SSH server, which the test starts on the loopback address."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from opmatrix.paths import cache_dir
from tests.harness.running import PLAIN, run_command, stored, verdicts, wait_for

pytestmark = pytest.mark.exhaustive

SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/server
AuthorizedKeysFile {folder}/client.pub
AuthenticationMethods publickey
StrictModes no
PidFile none
"""
CLIENT = """
Host mini2
    HostName 127.0.0.1
    Port {port}
    IdentityFile {folder}/client
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    BatchMode yes
"""


@pytest.fixture
def server(tmp_path):
    """The folder that holds the server's log, and the configuration with which `ssh mini2` reaches it."""
    sshd = shutil.which("sshd", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    assert sshd, "this test needs OpenSSH's server, such as Debian's openssh-server"
    for key in ("server", "client"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    (tmp_path / "sshd_config").write_text(SERVER.format(port=port, folder=tmp_path))
    (tmp_path / "ssh_config").write_text(CLIENT.format(port=port, folder=tmp_path))
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'server.pub').read_text()}")
    log = tmp_path / "log"
    log.touch()
    with subprocess.Popen([sshd, "-D", "-f", tmp_path / "sshd_config", "-E", log]) as process:
        try:
            wait_for(lambda: "Server listening" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield tmp_path
        finally:
            process.terminate()


def test_another_machine_runs_the_probes_and_this_one_stores_them(simulation, server):
    gateway = (
        f"ssh=mini2//ssh_config={server / 'ssh_config'}//python={sys.executable}"
        f"//chdir={server / 'far'}//env:OPMATRIX_CACHE={cache_dir()}"
    )
    done = run_command(server / "db", f"--tx={gateway}")
    assert done.returncode == 0, done.stderr
    assert verdicts(stored(server / "db")) == PLAIN
    # Once to compare the two machines, and once to work.
    assert (server / "log").read_text().count("Accepted publickey") == 2
