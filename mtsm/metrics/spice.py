"""SPICE (Anderson et al., 2016): its authors' program, with the jars that today's Java lacks."""

import json
import math
import os
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mtsm.errors import ScoringError
from mtsm.metrics import java, maven
from mtsm.metrics.metric import Corpus, Metric, Result
from mtsm.utils.cache import cache_folder
from mtsm.utils.cores import share_of_cores
from mtsm.utils.iteration import chunked
from mtsm.utils.progress import progress_bar

_KINDS = {"": "All", "-objects": "Object", "-attributes": "Attribute", "-relations": "Relation"}
MAX_WORDS = 120  # The parser's memory grows with the square of a text's length.

_CORENLP = "edu.stanford.nlp", "stanford-corenlp", "3.6.0"
_ASM = {
    "asm": "2f67e11ceec819ebd88ddee5300aba699b1cbab2e20c22e97cf027d3be93959b",
    "asm-commons": "87cd8bb3c6bf6bcbb33fca48060c5065f66ebf6a3d7de9bf18bff51bcf156ebc",
    "asm-tree": "f91a4a8aa868c5c4665bb4fd134019a91f9f8b9216527fba295e3c8b5422b78b",
    "asm-util": "182128592742ed4883ac82bf205f137b6bfbe1234c68e6feb13759e75a85b729",
}
JARS = [
    maven.Jar(*_CORENLP, "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742"),
    maven.Jar(
        *_CORENLP, "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd", "models"
    ),
    # SPICE prints its results with JavaScript, whose engine left Java in 15.
    maven.Jar(
        *("org.openjdk.nashorn", "nashorn-core", "15.4"),
        "6f816e84dfd63a81d4eaa7829c08337bbaff3ec683ff3bf6bbd90d017a00dc6f",
    ),
    *(maven.Jar("org.ow2.asm", name, "7.3.1", digest) for name, digest in _ASM.items()),
]
_FIRST_JAVA = 11
_IMAGES_AT_ONCE = 1000  # A process keeps every parse tree until it ends.
_MAX_THREADS, _HEAP_MB, _THREAD_MB = 4, 1536, 512
# Its cache's serialiser reads these packages' private fields.
_OPENED = "lang", "math", "net", "text", "util", "util.concurrent"


class Spice(Metric):
    needs_java = on_request = True

    def check(self) -> None:
        if (version := java.version()) < _FIRST_JAVA:
            raise ScoringError(f"it needs Java {_FIRST_JAVA} or later, and not Java {version}")
        maven.fetch(JARS)

    def score(self, corpus: Corpus) -> Result:
        return self.score_parts(corpus)[""]

    def score_parts(self, corpus: Corpus) -> dict[str, Result]:
        pairs = list(zip(corpus.captions, corpus.references, strict=True))
        longest = max(len(text.split()) for caption, own in pairs for text in (caption, *own))
        if longest > MAX_WORDS:
            raise ScoringError(f"it parses up to {MAX_WORDS} words, and a text has {longest:,}")
        rows = []
        with progress_bar(len(pairs), "SPICE", "image") as bar:
            for chunk in chunked(pairs, _IMAGES_AT_ONCE):
                rows += _f_scores(chunk)
                bar.update(len(chunk))
        results: dict[str, Result] = {}
        for name, kind in _KINDS.items():
            # An image whose references have no tuple of a kind has no score for that kind.
            values = np.array([row[kind] for row in rows], float)
            known = values[~np.isnan(values)]
            results[name] = known.mean() if len(known) else math.nan, values.tolist()
        return results


def _f_scores(pairs: Sequence[tuple[str, list[str]]]) -> list[dict[str, float | None]]:
    items = [{"image_id": i, "test": text, "refs": own} for i, (text, own) in enumerate(pairs)]
    threads = min(share_of_cores(), _MAX_THREADS)
    jars = [*maven.fetch(JARS), java.PACKAGE / "spice" / "spice-1.0.jar"]
    program = [
        f"-Xmx{_HEAP_MB + threads * _THREAD_MB}m",
        "-XX:+UseParallelGC",
        *(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in _OPENED),
        *("-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "in.json"), Path(scratch, "out.json")
        source.write_text(json.dumps(items), encoding="utf-8")
        options = ["-out", str(target), "-threads", str(threads), "-subset", "-silent"]
        java.run([f"-Djava.io.tmpdir={scratch}", *program, str(source), *options, *_cache()])
        results = json.loads(target.read_text(encoding="utf-8"))
    return [{kind: x["f"] for kind, x in item["scores"].items()} for item in results]


def _cache() -> list[str]:
    """Return the option that keeps parsed texts. Its native library works on one platform."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return []
    folder = cache_folder() / "spice"
    folder.mkdir(parents=True, exist_ok=True)
    return ["-cache", str(folder)]
