"""Jars from a Maven repository, fetched once and checked against their pinned hashes."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import requests

from mtsm.errors import ScoringError
from mtsm.utils.cache import cache_folder
from mtsm.utils.files import atomic_path
from mtsm.utils.progress import progress_bar

_CENTRAL = "https://repo.maven.apache.org/maven2"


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


def fetch(jars: list[Jar]) -> list[Path]:
    """Return the jars' paths. Those that the user's local repository has are not downloaded."""
    for jar in jars:
        if not jar.path.is_file():
            try:
                _fetch(jar)
            except OSError as error:  # Its text can hold a mirror's password.
                missing = ", ".join(str(one) for one in jars if not one.path.is_file())
                raise ScoringError(
                    f"these Maven artefacts cannot be fetched ({type(error).__name__}): {missing}. "
                    "Name a mirror in MTSM_MAVEN_URL, run `mvn dependency:get -Dartifact=NAME` "
                    f"for each, or put the jars into {jar.path.parent}"
                ) from None
    return [jar.path for jar in jars]


def _fetch(jar: Jar) -> None:
    location = "/".join([*jar.group.split("."), jar.artifact, jar.version, jar.path.name])
    local = Path.home() / ".m2" / "repository" / location
    with atomic_path(jar.path) as scratch:
        if local.is_file():
            shutil.copyfile(local, scratch)
            source = f"{local}. Delete it"
        else:
            repository = os.environ.get("MTSM_MAVEN_URL") or _CENTRAL
            _download(f"{repository.rstrip('/')}/{location}", scratch)
            source = "the download. Check your Maven mirror"
        with scratch.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != jar.sha256:
                raise ScoringError(f"the checksum of {jar} is not that of {source}")


def _download(url: str, path: Path) -> None:
    with requests.get(url, stream=True, timeout=60) as response, path.open("wb") as file:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0)) or None
        with progress_bar(size, f"Downloading {path.name}", "B") as bar:
            bar.unit_scale = True
            for block in response.iter_content(2**20):
                bar.update(file.write(block))
