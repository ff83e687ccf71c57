"""The Java programs that pycocoevalcap ships: its tokeniser and METEOR, and how all are run.

They are run from here because its own wrappers write inside the installed package, print to
standard output and ignore Java's exit status.
"""

import contextlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pycocoevalcap.tokenizer import ptbtokenizer

from mtsm.errors import ScoringError
from mtsm.metrics.metric import Result

PACKAGE = Path(ptbtokenizer.__file__).parents[1]
# METEOR cannot read its own numbers in a locale with a decimal comma.
_OPTIONS = (
    *("-Duser.language=en", "-Duser.language.format=en"),
    *("-Duser.country=US", "-Duser.country.format=US"),
    "-Dfile.encoding=UTF-8",
)


def tokenize(captions: Sequence[str]) -> list[str]:
    """Return each caption as COCO's evaluation tokenises it."""
    jar = PACKAGE / "tokenizer" / ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR
    # Any line separator inside a caption would move every later one to the wrong image.
    text = "".join(" ".join(caption.split()) + "\n" for caption in captions)
    program = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer"]
    lines = run([*program, "-preserveLines", "-lowerCase"], text).split("\n")[:-1]
    if len(lines) != len(captions):
        raise ScoringError(f"Java returned {len(lines)} lines for {len(captions)} captions")
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS)
        for line in lines
    ]


def meteor(captions: Sequence[str], references: Sequence[Sequence[str]]) -> Result:
    """Return METEOR for tokenised captions."""
    jar = PACKAGE / "meteor" / "meteor-1.5.jar"
    # By default it finds this file by a URL that it encodes twice, which breaks on a space.
    paraphrases = ["-a", str(jar.parent / "data" / "paraphrase-en.gz")]
    program = ["-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    command = _command([*program, *paraphrases])
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        )
        assert process.stdin is not None
        assert process.stdout is not None
        requests, answers = process.stdin, process.stdout

        def ask(*fields: str, lines: int = 1) -> list[str]:
            request = " ||| ".join(field.replace("|||", "") for field in fields)
            requests.write(f"{request}\n".encode())
            requests.flush()
            return [answers.readline().decode().strip() for _ in range(lines)]

        try:
            pairs = zip(captions, references, strict=True)
            statistics = [ask("SCORE", *refs, caption)[0] for caption, refs in pairs]
            *per_image, overall = map(float, ask("EVAL", *statistics, lines=len(captions) + 1))
        except (OSError, ValueError):
            log.seek(0)
            raise _failure(log.read()) from None
        finally:
            process.kill()
            with contextlib.suppress(OSError):
                process.communicate()
    return overall, per_image


def version() -> int:
    """Return Java's major version. Java 8 calls itself 1.8."""
    said = subprocess.run(_command(["-version"]), capture_output=True).stderr
    if match := re.search(rb'version "(?:1\.)?(\d+)', said):
        return int(match[1])
    raise _failure(said)


def _command(arguments: list[str]) -> list[str]:
    java = shutil.which("java")
    if java is None:
        raise ScoringError("Java is not on the PATH")
    return [java, *_OPTIONS, *arguments]


def run(arguments: list[str], text: str = "") -> str:
    """Return what a Java program prints, given `text`."""
    try:
        result = subprocess.run(
            _command(arguments), input=text.encode(errors="replace"), capture_output=True
        )
    except OSError as error:
        raise ScoringError(f"Java cannot be started: {error}") from None
    if result.returncode:
        raise _failure(result.stderr or result.stdout)
    return result.stdout.decode(errors="replace")


def _failure(output: bytes) -> ScoringError:
    lines = output.decode(errors="replace").strip().splitlines()
    own = [line for line in lines if not line.startswith("Picked up ")]
    thrown = (line for line in own if re.search(r"\w(Exception|Error)\b", line))
    cause = next(thrown, own[0] if own else "no message")
    return ScoringError(f"Java failed ({cause})")
