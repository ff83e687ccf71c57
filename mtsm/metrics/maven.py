"""Jars from a Maven repository, fetched once and checked against their pinned hashes."""

import contextlib
import fnmatch
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from mtsm.errors import ScoringError
from mtsm.utils.cache import cache_folder
from mtsm.utils.progress import progress_bar


class Jar(NamedTuple):
    """An artefact's coordinates, and the SHA-256 of its file."""

    group: str
    artifact: str
    version: str
    sha256: str
    classifier: str = ""

    def __str__(self) -> str:
        return f"{self.group}:{self.artifact}:{self.version}:jar:{self.classifier}".rstrip(":")

    @property
    def path(self) -> Path:
        """Where mtsm keeps it."""
        name = "-".join(filter(None, [self.artifact, self.version, self.classifier]))
        return cache_folder() / "jars" / f"{name}.jar"


class _Settings(NamedTuple):
    """What `~/.m2/settings.xml` says about fetching from the central repository."""

    local_repository: Path
    mirror: str | None
    proxy: str | None
    is_offline: bool


def fetch(jars: list[Jar]) -> list[Path]:
    """Return the jars' paths. Those that the user's local repository has are not downloaded."""
    for jar in jars:
        if not jar.path.is_file():
            try:
                _fetch(jar, _read_settings())
            except (OSError, RuntimeError) as error:  # Its text can hold a mirror's password.
                missing = ", ".join(str(one) for one in jars if not one.path.is_file())
                raise ScoringError(
                    f"these Maven artefacts cannot be fetched ({type(error).__name__}): {missing}. "
                    "Where there is a network, run `mvn dependency:get -Dartifact=NAME` for each "
                    f"and copy ~/.m2/repository here, or put the jars into {jar.path.parent}"
                ) from None
    return [jar.path for jar in jars]


def _fetch(jar: Jar, settings: _Settings) -> None:
    from jgo.maven import MavenContext, PythonResolver

    jar.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar.path.parent) as scratch, _through(settings.proxy):
        context = MavenContext(
            PythonResolver(progress_callback=_progress),
            repo_cache=Path(scratch),  # jgo would leave half a download in the user's own.
            local_repos=[settings.local_repository],
            remote_repos={"central": settings.mirror} if settings.mirror else None,
            timeout=60,
            offline=settings.is_offline,
        )
        component = context.project(jar.group, jar.artifact).at_version(jar.version)
        found = component.artifact(classifier=jar.classifier).resolve()
        is_local = found.is_relative_to(settings.local_repository)
        with found.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest != jar.sha256:
            source = f"{found}. Delete it" if is_local else "the download. Check your Maven mirror"
            raise ScoringError(f"the checksum of {jar} is not that of {source}")
        Path(shutil.copy(found, scratch) if is_local else found).replace(jar.path)


@contextlib.contextmanager
def _progress(name: str, size: int) -> Iterator[Callable[[int], None]]:
    with progress_bar(size, f"Downloading {name}", "B") as bar:
        bar.unit_scale = True
        yield bar.update  # type: ignore[misc]


@contextlib.contextmanager
def _through(proxy: str | None) -> Iterator[None]:
    """jgo takes a proxy from the environment alone. One that is set there stays."""
    names = [x for x in ("http_proxy", "https_proxy") if not {x, x.upper()} & os.environ.keys()]
    os.environ.update(added := dict.fromkeys(names, proxy) if proxy else {})
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _read_settings() -> _Settings:
    file = Path.home() / ".m2" / "settings.xml"
    try:
        root = ElementTree.fromstring(file.read_bytes() if file.is_file() else "<settings/>")
    except ElementTree.ParseError as error:
        raise ScoringError(f"{file} is not valid XML ({error})") from None

    def text(parent: ElementTree.Element, name: str) -> str:
        value = parent.findtext(f"{{*}}{name}", "").strip().replace("${user.home}", "~")
        return re.sub(r"\$\{env\.(\w+)\}", lambda found: os.environ.get(found[1], ""), value)

    def login(parent: ElementTree.Element) -> str:
        user, password = (quote(text(parent, x), safe="") for x in ("username", "password"))
        return f"{user}:{password}@" if user else ""

    logins = {text(one, "id"): login(one) for one in root.iterfind("{*}servers/{*}server")}
    mirrors = []
    for one in sorted(
        root.iterfind("{*}mirrors/{*}mirror"), key=lambda x: text(x, "mirrorOf") != "central"
    ):
        covered = set(text(one, "mirrorOf").replace(" ", "").split(","))
        if covered & {"central", "*", "external:*"} and "!central" not in covered:
            url = text(one, "url").rstrip("/")
            mirrors.append(url.replace("://", f"://{logins.get(text(one, 'id'), '')}", 1))
    proxies = [
        f"http://{login(one)}{text(one, 'host')}:{text(one, 'port') or 8080}"
        for one in root.iterfind("{*}proxies/{*}proxy")
        if text(one, "active") != "false" and not _is_direct(mirrors, text(one, "nonProxyHosts"))
    ]
    local = Path(text(root, "localRepository") or "~/.m2/repository").expanduser()
    mirror, proxy = next(iter(mirrors), None), next(iter(proxies), None)
    return _Settings(local, mirror, proxy, text(root, "offline") == "true")


def _is_direct(mirrors: list[str], patterns: str) -> bool:
    host = urlsplit(mirrors[0]).hostname if mirrors else None
    return any(fnmatch.fnmatch(host, x) for x in re.split("[|,]", patterns)) if host else False
