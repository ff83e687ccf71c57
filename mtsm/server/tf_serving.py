"""TF Serving's REST protocol, with the signatures of an export that take images."""

from typing import Any

import pydantic
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mtsm.inference.caption import Caption, Result
from mtsm.runtimes.tf_serving.protocol import CAPTIONS, WITH_REGIONS
from mtsm.server.limits import RefusedError
from mtsm.server.openai import describe_model
from mtsm.server.service import Service, decoded, parsed

# Each output's type, and its axes after the batch.
_PLAIN: dict[str, tuple[str, Any]] = {
    "caption": ("STRING", []),
    "score": ("FLOAT", []),
    "error": ("STRING", []),
}
_OUTPUTS: dict[str, dict[str, tuple[str, Any]]] = {
    CAPTIONS: _PLAIN,
    WITH_REGIONS: _PLAIN
    | {"truncated": ("BOOL", []), "num_regions": ("INT32", []), "boxes": ("FLOAT", [-1, 4])}
    | {"labels": ("STRING", [-1]), "probabilities": ("FLOAT", [-1])},
}


class _Bytes(pydantic.BaseModel):
    b64: str


class _Row(pydantic.BaseModel):
    image_bytes: _Bytes


class _Columns(pydantic.BaseModel):
    image_bytes: list[_Bytes]


class _Predict(pydantic.BaseModel):
    signature_name: str = ""
    instances: list[_Row | _Bytes] | None = None
    inputs: _Columns | list[_Bytes] | None = None


async def predict(request: Request) -> Response:
    service: Service = request.app.state.service
    options, body = service.options_for(_style(request)), await parsed(request, _Predict)
    if (names := _OUTPUTS.get(body.signature_name or CAPTIONS)) is None:
        raise RefusedError(400, f"The signatures are {' and '.join(_OUTPUTS)}.")
    given = body.inputs.image_bytes if isinstance(body.inputs, _Columns) else body.inputs
    if (given is None) == (body.instances is None):
        raise RefusedError(400, "Give either `instances` or `inputs`.")
    images = (x.image_bytes if isinstance(x, _Row) else x for x in given or body.instances or ())
    results = await service.caption(request, [decoded(image.b64) for image in images], options)
    rows = [{name: row[name] for name in names} for row in map(_row, results)]
    if given is None:
        return JSONResponse({"predictions": rows})
    return JSONResponse({"outputs": {name: [row[name] for row in rows] for name in names}})


async def status(request: Request) -> Response:
    """OpenAI's protocol has the same route, and other keys."""
    _style(request)
    version = {"version": "1", "state": "AVAILABLE"}
    statuses = [version | {"status": {"error_code": "OK", "error_message": ""}}]
    model = describe_model(request.app.state.service, request.path_params["model"])
    return JSONResponse({"model_version_status": statuses} | model)


async def metadata(request: Request) -> Response:
    _style(request)
    signatures = {
        signature: {
            "inputs": {"image_bytes": _tensor("image_bytes", "STRING", [])},
            "outputs": {name: _tensor(name, *kind) for name, kind in outputs.items()},
            "method_name": "tensorflow/serving/predict",
        }
        for signature, outputs in _OUTPUTS.items()
    }
    spec = {"name": request.path_params["model"], "signature_name": "", "version": "1"}
    found = {"signature_def": {"signature_def": signatures}}
    return JSONResponse({"model_spec": spec, "metadata": found})


def _style(request: Request) -> str | None:
    if request.path_params.get("version", "1") != "1":
        raise RefusedError(404, "Servable not found for request: the only version is 1.")
    return request.app.state.service.style_of(request.path_params["model"])


def _tensor(name: str, dtype: str, axes: list[int]) -> dict[str, Any]:
    shape = {"dim": [{"size": str(x), "name": ""} for x in (-1, *axes)], "unknown_rank": False}
    return {"dtype": f"DT_{dtype}", "tensor_shape": shape, "name": f"{name}:0"}


def _row(result: Result) -> dict[str, Any]:
    if not isinstance(result, Caption):
        empty: dict[str, Any] = {name: [] for name in ("boxes", "labels", "probabilities")}
        numbers = {"score": 0.0, "truncated": False, "num_regions": 0}
        return empty | numbers | {"caption": "", "error": str(result)}
    return {
        "caption": result.text,
        "score": result.score,
        "error": "",
        "truncated": result.truncated,
        "num_regions": len(result.regions),
        "boxes": result.regions.boxes.tolist(),
        "labels": result.regions.labels,
        "probabilities": result.regions.probabilities.tolist(),
    }


ROUTES = [
    route
    for model in ("/v1/models/{model}/versions/{version}", "/v1/models/{model}")
    for route in (
        Route(f"{model}:predict", predict, methods=["POST"]),
        Route(f"{model}/metadata", metadata),
        Route(model, status),
    )
]
