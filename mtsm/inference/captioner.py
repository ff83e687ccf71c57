"""Images in, captions out."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from mtsm.errors import ImageError
from mtsm.images.loading import ImageSource
from mtsm.inference.caption import Caption, Result
from mtsm.inference.loop import caption_each
from mtsm.runtimes.runtime import Runtime
from mtsm.settings.seams import FIT_CAPTIONER, RUNTIMES, resolve

if TYPE_CHECKING:  # A LiteRT folder and a server caption without TensorFlow.
    from mtsm.models.generation import GenerativeModel
    from mtsm.vision.region_extractor import RegionExtractor

Model = TypeVar("Model", bound="GenerativeModel")
Images = ImageSource | Iterable[ImageSource]


class ImageCaptioner(Generic[Model]):
    """An extractor and the `Captioner`, or `Ensemble` of them, that was trained on its regions.

    Args:
        extractor: It turns images into regions.
        model: It turns regions into words.

    Example:

    ```python
    extractor = mtsm.RegionExtractor.from_preset("mtsm-small")
    captioner = mtsm.ImageCaptioner(extractor, mtsm.Captioner.from_preset("mtsm-small", vocabulary))
    captioner.fit([("dog.jpg", "A dog runs.")], epochs=2)
    captioner.caption(["dog.jpg"], beam_size=5)[0].text
    ```
    """

    def __init__(self, extractor: "RegionExtractor", model: Model) -> None:
        self.runtime = _runtime_for(model, extractor)

    @classmethod
    def on(cls, runtime: Runtime) -> Self:
        """Return a captioner whose networks are the runtime's."""
        captioner = cls.__new__(cls)
        captioner.runtime = runtime
        return captioner

    @property
    def model(self) -> Model:
        """The Keras model, which a captioner in int8, a LiteRT folder and a server lack."""
        return self.runtime.keras_networks()[0]

    @model.setter
    def model(self, model: Model) -> None:
        self.runtime = _runtime_for(model, self.extractor)

    @property
    def extractor(self) -> "RegionExtractor":
        """The Keras layer, which they lack too."""
        return self.runtime.keras_networks()[1]

    @extractor.setter
    def extractor(self, extractor: "RegionExtractor") -> None:
        self.runtime = _runtime_for(self.model, extractor)

    def caption(self, images: Images, **options: Any) -> list[Caption]:
        """Caption paths, encoded images, PIL images or arrays. A bad one raises `ImageError`.

        The options are those of `CaptionOptions`, such as `prefix`, `keywords` and `concepts`, and
        the `decode` settings, such as `style`, `avoid` and `beam_size`.
        """
        captions = []
        for result in self.caption_each(images, **options):
            if isinstance(result, ImageError):
                raise result
            captions.append(result)
        return captions

    def caption_each(self, images: Images, **options: Any) -> Iterator[Result]:
        """Yield each image's caption or its error, in order. The options are `caption`'s.

        It reads one batch at a time, so `images` may be endless.
        """
        return caption_each(self.runtime, images, **options)

    def fit(self, data: Any, validation_data: Any = None, **options: Any) -> Any:
        """Train the model on images and strings, through its own `fit`, and return the `History`.

        Each image is extracted once, into the feature store in the cache, and the extractor does
        not learn. A model that has not been compiled gets Adam, at a rate for fine-tuning.

        Args:
            data: A `Dataset`, or a list or `tf.data.Dataset` of (image, caption or captions). Of a
                `Dataset` with several splits, only the `train` split is trained on.
            validation_data: The same. By default it is the `val` split of such a `Dataset`.
            **options: Those of Keras's `fit`, such as `epochs`, `batch_size` and `callbacks`. A
                callback may monitor `val_CIDEr`, or any other score of `ValidationScores`.
        """
        return resolve(FIT_CAPTIONER)(self.model, self.extractor, data, validation_data, **options)


class Client(ImageCaptioner[Any]):
    """Captions images with an export that TF Serving runs. It does not import TensorFlow.

    Args:
        url: The server's REST port, for the model `mtsm`; or a model's full URL, such as
            `http://host:8501/v1/models/other/versions/2`.
        batch_size: Images in one request.
        timeout: Seconds to wait for a connection, and then for the answer.
        retries: With exponential backoff, when the server is unreachable, busy or times out.
        api_key: For `mtsm serve` on another host.

    Example:

    ```python
    mtsm.Client("http://localhost:8501").caption(["dog.jpg"])[0].text
    ```
    """

    def __init__(
        self,
        url: str,
        *,
        batch_size: int = 8,
        timeout: float = 120,
        retries: int = 3,
        api_key: str | None = None,
    ) -> None:
        self.runtime = resolve(RUNTIMES["tf-serving"].runtime)(
            url, batch_size, timeout, retries, api_key
        )


def _runtime_for(model: "GenerativeModel", extractor: "RegionExtractor") -> Runtime:
    return resolve(RUNTIMES["keras"].runtime)(model, extractor)
