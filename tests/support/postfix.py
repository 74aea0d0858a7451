"""A real Postfix in a network namespace of its own, which delivers to mbox files in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from scripts import tools
from tests.support.waiting import until

ADDRESS = "127.0.0.1:2525"
_QUEUES = "incoming active deferred defer bounce trace corrupt hold flush private public pid"
_SERVICES = f"""\
{ADDRESS} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
proxymap unix - - n - - proxymap
virtual unix - n n - - virtual
anvil unix - - n - 1 anvil
postlog unix-dgram n - n - 1 postlogd
"""
_SETTINGS = """\
compatibility_level = 3.6
daemon_directory = {daemons}
meta_directory = {home}
queue_directory = {home}/queue
data_directory = {home}/data
maillog_file_prefixes = {home}
maillog_file = {home}/log
import_environment = MAIL_CONFIG LD_LIBRARY_PATH
mail_owner = daemon
setgid_group = mail
myhostname = mail.example.org
mydestination =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
alias_maps =
local_recipient_maps =
local_header_rewrite_clients =
smtpd_peername_lookup = no
strict_rfc821_envelopes = yes
strict_8bitmime_body = yes
default_transport = virtual
virtual_mailbox_domains = example.org
virtual_mailbox_base = {home}/mail
virtual_mailbox_maps = texthash:{home}/mailboxes
virtual_uid_maps = static:65534
virtual_gid_maps = static:65534
smtpd_recipient_restrictions = check_recipient_access inline:{{ {{ full@example.org = 452 4.2.2 Mailbox full }} }}
"""


class Postfix:
    def __init__(self, home, pid):
        self._home = home
        self.enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        """Put before a command that is to reach it."""

    @property
    def log(self):
        return (self._home / "log").read_text()

    def mailboxes(self):
        """The bytes of each mbox file, once the queue is empty."""
        until(lambda: self.log.count(": removed") == self.log.count(": message-id=") > 0)
        return {path.name: path.read_bytes() for path in (self._home / "mail").iterdir()}


def _daemons():
    postconf = tools.find("postconf")
    folder = subprocess.check_output(
        [postconf, "-dh", "daemon_directory"], text=True, stderr=subprocess.DEVNULL
    ).strip()
    return f"{tools.ROOT}{folder}" if Path(postconf).is_relative_to(tools.TOOLS) else folder


def _configure(home, daemons, names):
    home.chmod(0o755)
    for folder in ("data", *(f"queue/{queue}" for queue in _QUEUES.split())):
        (home / folder).mkdir(parents=True)
        shutil.chown(home / folder, "daemon")
    (home / "mail").mkdir()
    shutil.chown(home / "mail", 65534)
    (home / "log").touch()
    (home / "master.cf").write_text(_SERVICES)
    (home / "main.cf").write_text(_SETTINGS.format(home=home, daemons=daemons))
    (home / "mailboxes").write_text("".join(f"{name}@example.org {name}\n" for name in names), encoding="utf-8")
    for path in home.iterdir():
        os.utime(path, (0, 0))  # Postfix waits for a file that has just changed


@contextmanager
def running(*names):
    """It has a mailbox for each name at example.org. Its daemons change their user, which takes root."""
    daemons = _daemons()
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        home = Path(folder)
        _configure(home, daemons, names)
        environment = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin", "MAIL_CONFIG": folder}
        environment["LD_LIBRARY_PATH"] = tools.library_path(tools.ROOT)
        command = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$0" -d', f"{daemons}/master"]
        with subprocess.Popen(command, env=environment, start_new_session=True) as master:
            try:
                server = Postfix(home, master.pid)
                until(lambda: master.poll() is not None or "daemon started" in server.log)
                assert master.poll() is None, server.log
                yield server
            finally:
                master.terminate()
