"""Run a real Neo4j Community server on loopback, without Docker. It needs Java and Maven.

    NEO4J_PASSWORD=... python tools/neo4j/server.py [--version 5.26.30] [--port 7687] [--home DIRECTORY]

Neo4j is under the GPL, so its jars are fetched into the user's cache and never shipped with kgbf2.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any, Self

import neo4j
from filelock import FileLock

VERSION = os.environ.get("KGBF2_NEO4J_VERSION", "5.26.30")
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kgbf2" / "neo4j"
_START_TIMEOUT_SECONDS = 120
_SETTINGS = """\
server.default_listen_address=127.0.0.1
server.default_advertised_address=127.0.0.1
server.bolt.enabled=true
server.bolt.listen_address=127.0.0.1:{port}
server.bolt.advertised_address=127.0.0.1:{port}
server.bolt.telemetry.enabled=false
server.http.enabled=false
server.https.enabled=false
server.memory.pagecache.size=512m
dbms.security.auth_enabled=true
dbms.usage_report.enabled=false
db.tx_log.preallocate=false
db.tx_log.rotation.retention_policy=keep_none
"""
# Later releases announce themselves on the local network unless told not to.
_SETTINGS_SINCE_2026 = "dbms.fleet_manager.enabled=false\nserver.fleet_discovery.enabled=false\n"
_OPENED_PACKAGES = ("java.nio", "java.io", "sun.nio.ch")


class ServerError(Exception):
    """The server could not be downloaded or started."""


def find_java() -> str | None:
    home = os.environ.get("JAVA_HOME")
    return shutil.which("java", path=str(Path(home, "bin")) if home else None)


def find_missing_tools(version: str = VERSION) -> list[str]:
    """Return the programs that are needed to run Neo4j `version` but are not installed."""
    tools = {"Java": find_java(), "Maven": (CACHE_DIRECTORY / version).is_dir() or shutil.which("mvn")}
    return [tool for tool, present in tools.items() if not present]


def get_jar_directory(version: str) -> Path:
    """Return the directory with the jars of Neo4j `version`. Maven downloads them on first use."""
    jar_directory = CACHE_DIRECTORY / version
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE_DIRECTORY.with_name("maven.lock")):  # Concurrent runs can corrupt Maven's repository.
        if not jar_directory.is_dir():
            _download_jars(version, jar_directory)
    return jar_directory


def _download_jars(version: str, jar_directory: Path) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
        pom = shutil.copy(Path(__file__).with_name("pom.xml"), temporary_directory)
        maven = [shutil.which("mvn") or "mvn", "--quiet", "--batch-mode", "-f", pom]
        options = [f"-Dneo4j.version={version}", f"-DoutputDirectory={temporary_directory}/jars"]
        if subprocess.run([*maven, *options, "dependency:copy-dependencies"]).returncode:
            raise ServerError(f"Maven could not fetch Neo4j {version}. See its messages above.")
        Path(temporary_directory, "jars").rename(jar_directory)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Neo4jServer:
    """A server process with its data in `home`. `password` is set only on the first start in `home`."""

    def __init__(
        self,
        home: Path,
        password: str,
        *,
        port: int | None = None,
        version: str = VERSION,
        settings: str = "",
        java_options: tuple[str, ...] = (),
    ) -> None:
        self._java_options = java_options
        self.home, self.password, self.version = home.resolve(), password, version
        self.port = port or find_free_port()
        self.uri = f"bolt://127.0.0.1:{self.port}"
        self._settings = _SETTINGS.format(port=self.port) + settings
        if int(version.partition(".")[0]) >= 2026:
            self._settings += _SETTINGS_SINCE_2026

    def __enter__(self) -> Self:
        self.start_process()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop_process()

    def start_process(self) -> None:
        """Start the server, and wait until it accepts connections."""
        if missing_tools := find_missing_tools(self.version):
            raise ServerError(f"Install {' and '.join(missing_tools)} to run Neo4j.")
        (self.home / "conf").mkdir(mode=0o700, parents=True, exist_ok=True)
        self.home.chmod(0o700)
        (self.home / "conf" / "neo4j.conf").write_text(self._settings)
        if not (self.home / "data" / "dbms" / "auth.ini").exists():
            self._set_password()
        log_path = self.home / "console.log"
        options = ["--console-mode", f"--home-dir={self.home}", f"--config-dir={self.home / 'conf'}"]
        with log_path.open("wb") as output:
            command = [*self._build_java_command(), self._find_main_class(), *options]
            self.process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        try:
            while b"Started." not in log_path.read_bytes():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise ServerError(f"Neo4j did not start:\n{log_path.read_text(errors='replace')[-2000:]}")
                time.sleep(0.2)
        except BaseException:
            self.kill_process()
            raise

    def stop_process(self) -> None:
        self.process.terminate()
        self.process.wait()

    def kill_process(self) -> None:
        self.process.kill()
        self.process.wait()

    def run_cypher(self, query: str, **parameters: object) -> list[list[Any]]:
        """Run `query` as an external client of the database, and return its rows."""
        auth = ("neo4j", self.password)
        with (
            neo4j.GraphDatabase.driver(self.uri, auth=auth, telemetry_disabled=True) as driver,
            driver.session() as session,
        ):
            return session.run(query, parameters).values()

    def clear_database(self) -> None:
        self.run_cypher("MATCH (n) CALL (n) { DETACH DELETE n } IN TRANSACTIONS")

    def _build_java_command(self) -> list[str]:
        open_options = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES]
        return [
            find_java() or "java",
            "-Xmx1g",
            "-XX:+UseParallelGC",
            *open_options,
            *self._java_options,
            "-cp",
            str(get_jar_directory(self.version) / "*"),
        ]

    def _find_main_class(self) -> str:
        with zipfile.ZipFile(get_jar_directory(self.version) / f"neo4j-{self.version}.jar") as jar:
            is_renamed = "org/neo4j/server/Neo4jCommunity.class" in jar.namelist()
        return "org.neo4j.server." + ("Neo4jCommunity" if is_renamed else "CommunityEntryPoint")

    def _set_password(self) -> None:
        # Passed in a file, since other users can see a process's arguments.
        arguments_path = self.home / "arguments"
        escaped_password = self.password.replace("\\", "\\\\").replace('"', '\\"')
        arguments_path.write_text(
            f'org.neo4j.cli.AdminTool dbms set-initial-password -- "{escaped_password}"'
        )
        environment = {"NEO4J_HOME": str(self.home), "NEO4J_CONF": str(self.home / "conf")}
        try:
            command = [*self._build_java_command(), f"@{arguments_path}"]
            process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        finally:
            arguments_path.unlink()
        if process.returncode:
            raise ServerError(f"Neo4j {self.version} could not set its password:\n{process.stderr[:1000]}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a Neo4j server on loopback until Ctrl-C.")
    parser.add_argument("--version", default=VERSION, help="2025.01 and later need Java 21 or newer")
    parser.add_argument("--port", type=int, default=7687)
    parser.add_argument("--home", type=Path, default=Path(".neo4j"), help="the data directory")
    options = parser.parse_args()
    if not (password := os.environ.get("NEO4J_PASSWORD")):
        sys.exit("error: Set NEO4J_PASSWORD to a password of at least 8 characters.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Neo4jServer(options.home, password, port=options.port, version=options.version) as server:
            print(f"Neo4j is running. Use it with: kgbf2 --neo4j {server.uri} status", flush=True)
            sys.exit(server.process.wait())
    except ServerError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
