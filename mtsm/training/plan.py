"""What a run will do, decided from the settings, the data and the run folder.

Making a plan writes nothing to the run. What can fail in a second fails here, before an
extraction that takes hours.
"""

import dataclasses
import logging
from collections.abc import Collection
from typing import Any

from mtsm.datasets.dataset import Dataset
from mtsm.errors import SettingsError
from mtsm.features.store import FeatureStore, stored_settings
from mtsm.models.captioner import Captioner
from mtsm.models.saving.archive import ModelSpec, read_model_spec
from mtsm.runs.folder import RunFolder
from mtsm.runs.manifest import Manifest
from mtsm.runs.splits import with_recorded_splits
from mtsm.settings.groups import Settings
from mtsm.settings.rewards import CUSTOM_REWARD
from mtsm.text.prompts import refuse_prompt
from mtsm.text.tokenizer import Tokenizer, build_tokenizer
from mtsm.training import resuming
from mtsm.training.adapting import adapt
from mtsm.training.backbone_tuning import check_extractor, tuned_model_spec, with_backbone_layers
from mtsm.training.fine_tuning import starting_model
from mtsm.training.job import captioned_splits
from mtsm.training.stages.rewards import Reward, reward_name
from mtsm.utils.files import PathLike
from mtsm.vision.region_extractor import RegionExtractor
from mtsm.vision.weights_digest import digest

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `mtsm.train` that decide a run."""

    dataset: Dataset
    run: RunFolder
    settings: Settings
    features: FeatureStore | PathLike | None = None
    resume: bool = False
    from_run: PathLike | None = None
    reward: Reward | None = None
    chosen: Collection[str] | None = None


@dataclasses.dataclass(frozen=True)
class Plan:
    """A request that has been checked and completed.

    Attributes:
        settings: Adapted to the data.
        adapted: The original value of each setting that was adapted.
        origin: The run that this one starts from.
        start: That run's model, unless there is a checkpoint to resume from.
        model_spec: The class and the tokenizer of the model to train.
    """

    request: Request
    settings: Settings
    adapted: dict[str, Any]
    origin: RunFolder | None
    start: Captioner | None
    model_spec: ModelSpec
    extractor: RegionExtractor
    store: FeatureStore

    def manifest(self) -> Manifest:
        """Return the run's manifest. It reads every image, for the fingerprint."""
        details: dict[str, Any] = {"extractor_weights": digest(self.extractor.changed_weights())}
        if self.origin is not None:
            details["origin"] = self.origin.address
        data = resuming.describe_data(captioned_splits(self.request.dataset), self.store)
        return Manifest(settings=self.settings, data=data, adapted=self.adapted, **details)


def make_plan(request: Request) -> Plan:
    """Return the plan, or raise if the request cannot be met without losing something."""
    run, dataset = request.run, request.dataset
    is_resumed = request.resume and run.manifest.is_file()
    from_run = request.from_run or (run.load_manifest().origin if is_resumed else None)
    origin = RunFolder.find(from_run) if from_run else None
    for earlier in filter(None, [origin, run if is_resumed else None]):
        dataset = with_recorded_splits(dataset, earlier)
    request = dataclasses.replace(request, dataset=dataset)
    is_begun = is_resumed and resuming.has_state(run)
    settings, adapted = adapt(
        resuming.without_newer_settings(request.settings, run) if is_begun else request.settings,
        dataset,
        request.chosen,
        run if is_resumed else origin,
        is_begun=is_begun,
        known=_vocabulary_of(origin) if origin and not is_begun else None,
    )
    settings, features = _for_imported(_for_reward(settings, request.reward), request.features)
    # A style that the data lacks would be unlearnt, and then fail in silence.
    taught = {"sentence", *(style for example in dataset for style in example.styles)}
    styles = {"decode.learnt_styles": sorted(taught)}
    settings = with_backbone_layers(settings.override(styles))
    if settings.decode.prompt is not None:
        raise SettingsError(
            "Training takes no decode.prompt: the adapters learn your captions' style without one. "
            "Set it to none, and give --prompt to `caption` or `export`."
        )
    if settings.model.decoder == "transformer":
        refuse_prompt(settings.decode)
    resuming.check_folder(run, settings, request.resume)

    stored = resuming.stored_model_spec(run)
    start = starting_model(run, origin, settings, is_needed=stored is None)
    model_spec = stored or tuned_model_spec(
        _new_model_spec(dataset.split("train"), settings, start), settings
    )
    source = run if stored else origin
    weights = source.read_extractor_weights() if source else None
    extractor = RegionExtractor(settings.features, changed_weights=weights)
    check_extractor(extractor, len(captioned_splits(dataset)))
    store = FeatureStore.open(features, extractor.store_settings())
    return Plan(request, settings, adapted, origin, start, model_spec, extractor, store)


def _vocabulary_of(run: RunFolder) -> Tokenizer:
    try:
        return read_model_spec(run.model).tokenizer()
    except (OSError, ValueError, LookupError):
        return run.read_model().vocabulary  # It says what is wrong.


def _for_reward(settings: Settings, reward: Reward | None) -> Settings:
    if reward is not None:
        return settings.override({"scst.reward": reward_name(reward)})
    if settings.scst.epochs and settings.scst.reward == CUSTOM_REWARD:
        raise SettingsError(
            "scst.reward is custom, and a run stores no code. Pass the function to `mtsm.train` as "
            "`reward`, or set scst.reward to cider, bleu4 or rouge."
        )
    return settings


def _for_imported(
    settings: Settings, features: FeatureStore | PathLike | None
) -> tuple[Settings, FeatureStore | PathLike | None]:
    """Copy the name and the width of imported features from their store into the settings."""
    stored = None
    if features is not None:
        stored = stored_settings(features.path if isinstance(features, FeatureStore) else features)
    if features is None or stored is None or not stored.imported or settings.features.imported:
        return settings, features
    store = FeatureStore.open(features, stored)
    width = store.width or settings.model.feature_width
    changes = {"features.imported": stored.imported, "model.feature_width": width}
    return settings.override(changes), store


def _new_model_spec(training: Dataset, settings: Settings, start: Captioner | None) -> ModelSpec:
    if start is None:
        tokenizer = build_tokenizer(training.captions, settings.text)
        return ModelSpec.plain().with_config(vocabulary=tokenizer.get_config())
    tokenizer = start.vocabulary.extended(training.captions, settings.text)
    added = len(tokenizer) - len(start.vocabulary)
    if not settings.train.epochs:
        if added:
            logger.warning("SCST alone cannot learn the %d new words. Give --epochs too.", added)
        return ModelSpec.of(start)
    if added:
        logger.info(f"Adding {added:,} new words to the {len(start.vocabulary.words):,} known.")
    return ModelSpec.of(start).with_config(vocabulary=tokenizer.get_config())
