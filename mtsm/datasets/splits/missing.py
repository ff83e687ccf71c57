"""Images that a split column, or the lists of splits, leave out."""

import dataclasses
import logging

from mtsm.datasets.dataset import Record

logger = logging.getLogger(__name__)


def fill_missing_splits(records: list[Record]) -> list[Record]:
    """Where only some images have a split, decide the split of the others."""
    if not any(record.split for record in records):
        return records
    by_group = {r.group: r.split for r in records if r.group and r.split}
    splits = [record.split or by_group.get(record.group or "") for record in records]
    if num_missing := splits.count(None):
        fallback = None if "train" in splits else "train"
        outcome = "are training data" if fallback else "are not used"
        example = records[splits.index(None)].name
        logger.warning(
            "Images with no split, which %s: %d, from %s.", outcome, num_missing, example
        )
        splits = [split or fallback for split in splits]
    return [dataclasses.replace(r, split=s) for r, s in zip(records, splits, strict=True)]
