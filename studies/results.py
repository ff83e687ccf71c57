"""What the study scripts share: points that are measured once, and Markdown tables."""

import json
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mtsm.utils.files import write_text

Point = dict[str, Any]


class Results:
    """A JSON line for each finished point, which is what lets a study resume."""

    def __init__(self, path: Path) -> None:
        lines = path.read_text("utf-8").splitlines() if path.exists() else []
        self.path, self.rows = path, [json.loads(line) for line in lines]
        self._lock = threading.Lock()

    def find(self, point: Point) -> Point | None:
        """Return the row of a point that has been measured."""
        return next((row for row in self.rows if point.items() <= row.items()), None)

    def add(self, row: Point) -> None:
        with self._lock:
            self.rows.append(row)
            write_text(self.path, "".join(json.dumps(row) + "\n" for row in self.rows))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
