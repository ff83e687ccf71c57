"""What `mtsm.match` can tell: agreement with people, and which wrong captions a check finds.

python studies/matching.py judgements flickr8k/ ExpertAnnotations.txt
python studies/matching.py threshold DATASET [--images 200]
python studies/matching.py moved DATASET
python studies/matching.py beams DATASET [--model pretrained]
python studies/matching.py reward DATASET --model runs/siglip/before_scst --images 1000
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import scipy.stats

import mtsm
from mtsm.evaluation.inspection import worst_captions
from mtsm.inference.checking import REVIEW_BELOW
from mtsm.inference.matching import default_matcher, match_dataset, stored_match


def judgements(dataset: mtsm.Dataset, ratings: Path) -> None:
    """Kendall's tau-c over each of the three ratings, without the images' own captions."""
    examples = {example.name: example for example in dataset}
    images, captions, votes = [], [], []
    for line in ratings.read_text().splitlines():
        image, caption_id, *own_votes = line.split("\t")
        owner, number = caption_id.split("#")
        if (caption := examples[owner].captions[int(number)]) not in examples[image].captions:
            images.append(examples[image].path)
            captions.append(caption)
            votes.append(list(map(int, own_votes)))
    matcher = default_matcher()
    embedded = matcher.stored_embeddings(dataset.split("test"), progress=True)
    values = matcher.cosines([embedded[path] for path in images], captions, progress=True)
    tau = scipy.stats.kendalltau(np.repeat(values, 3), np.ravel(votes), variant="c").statistic
    print(f"Kendall's tau-c on {len(values):,} pairs: {100 * tau:.1f}")
    print("\n| Mean rating | Pairs | Flagged |\n|---|---|---|")
    means = np.mean(votes, axis=1).round()
    for rating in range(1, 5):
        flagged = np.array(values)[means == rating] < REVIEW_BELOW
        print(f"| {rating} | {len(flagged):,} | {flagged.mean():.0%} |")


def threshold(validation: mtsm.Dataset) -> None:
    """Each image with its first caption, with a random other, and with the most similar other."""
    matcher = default_matcher()
    embedded = matcher.stored_embeddings(validation, progress=True)
    images = np.stack([embedded[example.path] for example in validation])
    texts = np.stack(matcher.embedder.embed_texts([one.captions[0] for one in validation]))
    cosines, is_other = images @ texts.T, ~np.eye(len(images), dtype=bool)
    nearest = np.where(is_other, texts @ texts.T, -1).argmax(axis=1)
    kinds = cosines.diagonal(), cosines[is_other], cosines[np.arange(len(images)), nearest]
    print("| Below | Own captions | Another image's | The most similar other |\n|---|---|---|---|")
    for limit in np.arange(0.05, 0.135, 0.01):
        print(f"| {limit:.2f} |", *(f"{(values < limit).mean():.0%} |" for values in kinds))


def moved(validation: mtsm.Dataset) -> None:
    """Move a twentieth of the captions to other images, and look for them in the worst tenth."""
    random, captions = np.random.default_rng(0), [list(one.captions) for one in validation]
    slots = [(image, index) for image, own in enumerate(captions) for index in range(len(own))]
    chosen = [slots[i] for i in random.permutation(len(slots))[: len(slots) // 20]]
    planted = set()
    for (image, index), (donor, number) in zip(chosen, np.roll(chosen, 1, axis=0), strict=True):
        captions[image][index] = validation[donor].captions[number]
        planted.add((validation[image].name, captions[image][index]))
    pairs = zip(validation, captions, strict=True)
    examples = tuple(dataclasses.replace(one, captions=tuple(own)) for one, own in pairs)
    dataset = dataclasses.replace(validation, examples=examples)
    worst = {(x["image"], x["caption"]) for x in worst_captions(dataset, match_dataset(dataset))}
    print(f"{len(planted & worst)} of {len(planted)} moved captions are in the worst tenth.")


def beams(validation: mtsm.Dataset, model: str) -> None:
    """Compare the most probable of five beams with the one that matches best."""
    captioner = mtsm.load(model)
    first, best = (
        mtsm.evaluate(captioner, validation, check=True, beam_size=5, rerank=rerank)
        for rerank in (None, stored_match(validation))
    )
    print("| Beam | BLEU-4 | CIDEr | Flagged |\n|---|---|---|---|")
    for name, scores in ("The most probable", first), ("The best match", best):
        matches = np.array([one["match"] for one in scores.per_image.values()]) / 100
        flagged = np.mean(matches < REVIEW_BELOW)
        print(f"| {name} | {scores['BLEU-4']:.1f} | {scores['CIDEr']:.1f} | {flagged:.0%} |")
    changed = [x for x in validation if first.captions[x.image_id] != best.captions[x.image_id]]
    print(f"\n{len(changed)} captions change, for {mtsm.compare(best, first)['CIDEr']} CIDEr.")
    for one in changed:
        print(f"{one.name}: {first.captions[one.image_id]} -> {best.captions[one.image_id]}")


def reward(dataset: mtsm.Dataset, run: str, count: int | None) -> None:
    """An epoch of SCST on `count` images, with and without the match in its reward."""
    few = dataset.split("train").take(count or len(dataset))
    validation, scores = dataset.split("val"), []
    print("| Reward | Match | CIDEr | Gain |\n|---|---|---|---|")
    for name in "cider", "cider+10*match":
        changes = {"train.epochs": 0, "scst.epochs": 1, "scst.reward": name}
        settings = mtsm.RunFolder.find(run).read_settings().override(changes)
        with tempfile.TemporaryDirectory() as folder:
            mtsm.train(few, folder, settings, from_run=run)
            scores.append(own := mtsm.evaluate(mtsm.load(folder), validation, check=True))
        gain = mtsm.compare(own, scores[0])["CIDEr"]
        print(f"| `{name}` | {own['match']:.1f} | {own['CIDEr']:.1f} | {gain} |", flush=True)
    for one in validation.take(20):
        print(f"{one.name}:", " -> ".join(own.captions[one.image_id] for own in scores))


def validation_sample(dataset: mtsm.Dataset, count: int | None) -> mtsm.Dataset:
    split = dataset.split("val")
    step = max(len(split) // (count or len(split)), 1)
    return dataclasses.replace(split, examples=split.examples[::step])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["judgements", "threshold", "moved", "beams", "reward"])
    parser.add_argument("dataset", type=mtsm.load_dataset)
    parser.add_argument("ratings", type=Path, nargs="?")
    parser.add_argument("--images", type=int, help="To score, or for `reward` to train on.")
    parser.add_argument("--model", default="pretrained", help="For `beams` and `reward`.")
    options = parser.parse_args()
    if options.study == "judgements":
        judgements(options.dataset, options.ratings)
    elif options.study == "beams":
        beams(validation_sample(options.dataset, options.images), options.model)
    elif options.study == "reward":
        reward(options.dataset, options.model, options.images)
    else:
        study = threshold if options.study == "threshold" else moved
        study(validation_sample(options.dataset, options.images))
