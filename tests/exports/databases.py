"""Four databases to run SQL in.

PostgreSQL and MariaDB start on first use, each in a temporary folder with a Unix socket and no
port, and stop when the process ends. A test that needs one that is not installed is skipped.
"""

import atexit
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import duckdb
import psycopg
import pymysql
import pytest

DIALECTS = ["sqlite", "postgresql", "mysql", "duckdb"]


@cache
def connection(dialect):
    """One for the whole process, so a test must put back any setting that it changes."""
    if dialect == "sqlite":
        found = sqlite3.connect(":memory:", isolation_level=None)
    elif dialect == "duckdb":
        found = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    else:
        found = _postgresql() if dialect == "postgresql" else _mariadb()
    atexit.register(found.close)
    return found


def execute(dialect, sql):
    database = connection(dialect)
    cursor = database if dialect == "duckdb" else database.cursor()
    cursor.execute(sql)
    return [tuple(row) for row in cursor.fetchall()] if cursor.description else []


def quoted(dialect, name):
    mark = "`" if dialect == "mysql" else '"'
    return mark + name.replace(mark, 2 * mark) + mark


def load(dialect, types, rows):
    """Make the table t, with these columns and `place`, which numbers the rows."""
    columns = "".join(f", {quoted(dialect, name)} {kind}" for name, kind in types.items())
    execute(dialect, "DROP TABLE IF EXISTS t")
    execute(dialect, f"CREATE TABLE t (place INTEGER{columns})")
    marks = ", ".join(["?" if dialect in ("sqlite", "duckdb") else "%s"] * (len(types) + 1))
    database = connection(dialect)
    cursor = database if dialect == "duckdb" else database.cursor()
    for start in range(0, len(rows), 200):
        some = list(enumerate(rows[start : start + 200], start))
        cells = [cell for place, row in some for cell in (place, *map(row.get, types))]
        cursor.execute(f"INSERT INTO t VALUES {', '.join([f'({marks})'] * len(some))}", cells)


def _postgresql():
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb, postgres = (_program(name, folders) for name in ("initdb", "postgres"))
    folder, owner = _folder()
    data = folder / "data"
    setup = [initdb, "-D", data, "-U", "nesy", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
    subprocess.run(setup, check=True, capture_output=True, cwd=folder, **owner)
    command = [postgres, "-D", data, "-k", folder, "-h", "", "-p", "5432", "-F", "-c", "jit=off"]

    def connect():
        # An empty hostaddr keeps PGHOSTADDR from leading elsewhere. The port only names the socket.
        place = {"host": str(folder), "hostaddr": "", "port": 5432}
        return psycopg.connect(**place, user="nesy", dbname="postgres", autocommit=True)

    return _served(command, folder, owner, connect, "QUIT")


def _mariadb():
    server = _program("mariadbd", [Path("/usr/sbin")])
    folder, owner = _folder()
    socket = str(folder / "socket")
    command = [server, "--no-defaults", f"--datadir={folder}", f"--tmpdir={folder}"]
    command += [f"--socket={socket}", "--skip-networking", "--skip-grant-tables"]
    command += ["--skip-innodb", "--default-storage-engine=MyISAM"]

    def connect():
        return pymysql.connect(unix_socket=socket, user="nesy", autocommit=True)

    found = _served(command, folder, owner, connect, "KILL")
    found.cursor().execute("CREATE DATABASE nesy CHARACTER SET utf8mb4")
    found.select_db("nesy")
    return found


def _program(name, folders):
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])
    if os.name != "posix" or not (found := shutil.which(name, path=path)):
        pytest.skip(f"needs {name}")
    return found


def _folder():
    """A socket's path must be short, and neither server runs as root."""
    folder = Path(tempfile.mkdtemp(prefix="nesy-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if os.geteuid() != 0:
        return folder, {}
    shutil.chown(folder, "nobody")
    return folder, {"user": "nobody", "group": 65534, "extra_groups": []}


def _served(command, folder, owner, connect, stop):
    """The server stops when its shell's input ends, which it does even if pytest is killed."""
    script = f'"$@" & read -r _; kill -s {stop} $!; wait'
    with (folder / "log").open("w") as log:
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        shell = subprocess.Popen(
            ["sh", "-c", script, "sh", *command], cwd=folder, **streams, **owner
        )
    atexit.register(shell.communicate)
    for _ in range(600):
        try:
            return connect()
        except (psycopg.OperationalError, pymysql.OperationalError):
            time.sleep(0.05)
    raise RuntimeError(f"{command[0]} did not start:\n{(folder / 'log').read_text()}")
