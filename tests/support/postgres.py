"""A real PostgreSQL for tests, on a free loopback port. The `postgres` fixture gives a running one.

url = postgres.new_database()       # its password is PASSWORD
postgres.take(deployment)           # moves both stopped servers into new databases
postgres.restart()                  # or stop, kill and start
"""

import datetime
import ipaddress
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support import PATIENCE, SERVERS
from veilmatch import admin
from veilmatch._bench.trial import free_addresses

#: An ordinary user, who owns the databases that `new_database` makes.
USER, PASSWORD = "gallery", "open-sesame"
SUPERUSER = "postgres"


def find_programs():
    """The folder of PostgreSQL's programs, or None. Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    initdb = shutil.which("initdb") or next(iter(debian), None)
    return initdb and Path(initdb).resolve().parent


@contextmanager
def running_postgres():
    """A new server, which is gone afterwards."""
    # Not in pytest's folder, which the server's user may be unable to enter.
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(find_programs(), Path(folder))
        try:
            postgres.start()
            postgres.sql(None, f"CREATE USER {USER} PASSWORD '{PASSWORD}'")
            yield postgres
        finally:
            postgres.stop(signal.SIGQUIT)


class Postgres:
    """It wants a password over TCP, and offers TLS for 127.0.0.1 under the authority in `ca`."""

    def __init__(self, programs, folder):
        self.programs, self.folder, self.process = programs, folder, None
        self.data, self.log, self.ca = folder / "data", folder / "log", folder / "ca.pem"
        [self.address] = free_addresses(1)
        self.port = self.address.rpartition(":")[2]
        self._numbers = itertools.count()
        self._account = {}
        certify(folder)
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "server.pem"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        flags = ["--auth-local=trust", "--auth-host=scram-sha-256", "--no-locale", "--no-sync"]
        self._run("initdb", *flags, "-E", "UTF8", "-U", SUPERUSER, self.data, **self._account)

    def start(self, **settings):
        """Returns once it takes connections. The settings hold until it stops."""
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": self.folder,
            "ssl": "on",
            "ssl_cert_file": self.folder / "server.pem",
            "ssl_key_file": self.folder / "server.pem",
            "shared_buffers": "32MB",
            "max_wal_size": "128MB",
            **settings,
        }
        command = [self.programs / "postgres", "-D", self.data]
        command += [f"--{key}={value}" for key, value in settings.items()]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **self._account
            )
        deadline = time.monotonic() + PATIENCE
        while not self._is_ready():
            assert self.process.poll() is None, self.log.read_text()[-2000:]
            assert time.monotonic() < deadline, "PostgreSQL does not start"
            time.sleep(0.02)

    def stop(self, by=signal.SIGINT):
        """Ends all sessions and stops it, if it runs."""
        if process := self.process:
            self.process = None
            process.send_signal(by)
            process.wait(PATIENCE)

    def kill(self):
        """Ends all of its processes at once, so that the next start recovers from the log."""
        killed = self._freeze()
        for pid in killed:
            os.kill(pid, signal.SIGKILL)
        self.stop(signal.SIGKILL)
        while any(pid in killed and state != "Z" for pid, state, _ in _processes()):
            time.sleep(0.01)

    def restart(self, **settings):
        self.stop()
        self.start(**settings)

    @contextmanager
    def frozen(self):
        """Meanwhile it holds its connections open, and answers nothing."""
        stopped = self._freeze()
        try:
            yield
        finally:
            for pid in reversed(stopped):
                os.kill(pid, signal.SIGCONT)

    @contextmanager
    def snapshot(self, url):
        """Meanwhile a session holds a snapshot of this database, as a backup does."""
        command, env = [self.programs / "psql", *self._where(url), "-XAtq"], _own_environment()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(command, env=env, **pipes) as psql:
            print("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1;", file=psql.stdin, flush=True)
            assert psql.stdout.readline() == "1\n"
            yield

    def new_database(self, options=""):
        """The URL, password included, of an empty database."""
        name = f"store{next(self._numbers)}"
        self.sql(None, f"CREATE DATABASE {name} OWNER {USER} {options}")
        return f"postgresql://{USER}:{PASSWORD}@{self.address}/{name}"

    def drop_databases(self):
        names = self.sql(None, "SELECT datname FROM pg_database WHERE datname LIKE 'store%'")
        self.sql(None, "SELECT", *(f"DROP DATABASE {name} WITH (FORCE)" for name in names))

    def take(self, deployment, *servers):
        """Moves these stopped servers, or both, each into a new database."""
        for server in servers or SERVERS:
            deployment.configure(server, database=self.new_database())
            admin.move(deployment.config(server), "postgresql")

    def sql(self, url, *statements):
        """Runs statements as the superuser, in the database of a URL. Returns the lines printed."""
        commands = [f"--command={it}" for it in ("SET search_path = veilmatch", *statements)]
        return self.client("psql", url, "-XAtq", "--set=ON_ERROR_STOP=1", *commands).splitlines()

    def client(self, program, url, *arguments):
        """Runs one of PostgreSQL's clients likewise, and returns what it prints."""
        return self._run(program, *self._where(url), *arguments)

    def _where(self, url):
        name = urlsplit(url).path[1:] if url else "postgres"
        return ["-h", self.folder, "-p", self.port, "-U", SUPERUSER, "-d", name]

    def _run(self, program, *arguments, **account):
        done = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            env=_own_environment(),
            capture_output=True,
            encoding="utf-8",
            check=False,
            **account,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _is_ready(self):
        with suppress(FileNotFoundError):
            words = (self.data / "postmaster.pid").read_text().split()
            return words[:1] == [str(self.process.pid)] and words[-1] == "ready"
        return False

    def _freeze(self):
        """Stops the first process, which then starts no more, and its children. Returns the ids."""
        first = self.process.pid
        os.kill(first, signal.SIGSTOP)
        os.waitpid(first, os.WUNTRACED)
        children = [pid for pid, _, parent in _processes() if parent == first]
        for pid in children:
            os.kill(pid, signal.SIGSTOP)
        return [first, *children]


def _own_environment():
    """A developer's own PGHOSTADDR or PGSERVICE must not lead to another server."""
    return {key: value for key, value in os.environ.items() if not key.startswith("PG")}


def _processes():
    """The id, the state and the parent of each process."""
    for path in Path("/proc").iterdir():
        if path.name.isdigit():
            with suppress(OSError):
                state, parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
                yield int(path.name), state.decode(), int(parent)


def certify(folder):
    """Writes a new authority to ca.pem, and a key with its certificate for 127.0.0.1."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("authority", "server")}
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def certificate(name, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={it}") for it in ("authority", name))
        builder = x509.CertificateBuilder(
            issuer, subject, keys[name].public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now - day).not_valid_after(now + day)
        signed = builder.add_extension(extension, False).sign(keys["authority"], hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    (folder / "ca.pem").write_bytes(certificate("authority", x509.BasicConstraints(True, None)))
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    key = keys["server"].private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "server.pem").touch(0o600)
    (folder / "server.pem").write_bytes(key + certificate("server", host))
