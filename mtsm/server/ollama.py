"""Ollama's protocol."""

import datetime
import hashlib
import json
import time
from collections.abc import Callable
from typing import Any, Literal

import pydantic
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mtsm.server.service import Answer, Message, Question, Service, parsed, refuse_given

_VERSION = "0.6.4"  # Apps ask it to learn what they may send. This one has `capabilities`.
_DETAILS = {"parent_model": "", "format": "mtsm", "family": "mtsm", "families": ["mtsm"]}
_DETAILS |= {"parameter_size": "", "quantization_level": ""}

_Json = dict[str, Any]


class _Options(pydantic.BaseModel):
    num_predict: int | None = None
    stop: list[str] | None = pydantic.Field(default=None, max_length=100)


class _Named(pydantic.BaseModel, extra="allow"):
    model: str = pydantic.Field(validation_alias=pydantic.AliasChoices("model", "name"))


class _Asking(_Named):
    stream: bool | None = None
    format: Literal["", "json"] | _Json | None = None
    options: _Options | None = None


class _Generate(_Asking):
    prompt: str | None = None
    system: str | None = None
    images: list[str] | None = None


class _Message(pydantic.BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    images: list[str] | None = None


class _Chat(_Asking):
    messages: list[_Message] | None = None


async def version(request: Request) -> Response:
    return JSONResponse({"version": _VERSION})


async def tags(request: Request) -> Response:
    service: Service = request.app.state.service
    names = (name if ":" in name else f"{name}:latest" for name in service.model_names)
    common = {"modified_at": _time(service.started), "size": 0, "details": _DETAILS}
    listed = [
        {"name": name, "model": name, "digest": hashlib.sha256(name.encode()).hexdigest()} | common
        for name in names
    ]
    return JSONResponse({"models": listed})


async def show(request: Request) -> Response:
    service: Service = request.app.state.service
    service.style_of((await parsed(request, _Named)).model)
    return JSONResponse(
        {
            **dict.fromkeys(["modelfile", "parameters", "template"], ""),
            "details": _DETAILS,
            "model_info": {"general.architecture": "mtsm"},
            "capabilities": ["completion", "vision"],
            "modified_at": _time(service.started),
        }
    )


async def generate(request: Request) -> Response:
    body = await parsed(request, _Generate)
    question = Question(body.model, [body.system or "", body.prompt or ""], body.images or [])
    return await _reply(request, body, question, lambda text: {"response": text})


async def chat(request: Request) -> Response:
    body = await parsed(request, _Chat)
    messages = [Message(x.role, [x.content or ""], x.images or []) for x in body.messages or ()]
    question = Question.of_chat(body.model, messages)
    return await _reply(
        request, body, question, lambda text: {"message": {"role": "assistant", "content": text}}
    )


async def _reply(
    request: Request, body: _Asking, question: Question, wrap: Callable[[str], _Json]
) -> Response:
    service: Service = request.app.state.service
    refuse_given(body, "suffix", "context", "template", "raw", "logprobs")
    options, started = body.options or _Options(), time.monotonic_ns()
    if any(question.texts) or question.images:
        schema = body.format if isinstance(body.format, dict) else {} if body.format else None
        question = question._replace(
            max_tokens=max(options.num_predict or 0, 0),
            stops=options.stop or (),
            json_schema=schema,
        )
        answer = await service.answer(request, question)
        reason = "length" if answer.is_cut else "stop"
    else:  # An empty request asks for the model to be loaded.
        service.style_of(body.model)
        answer, reason = Answer("", False), "load"
    head = {"model": body.model, "created_at": _time(time.time())}
    end = {"done": True, "done_reason": reason, "total_duration": time.monotonic_ns() - started}
    if body.stream is False:
        return JSONResponse(head | wrap(answer.text) | end)
    lines = [*(head | wrap(x) | {"done": False} for x in answer.pieces), head | wrap("") | end]
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    return Response(text, media_type="application/x-ndjson")


def _time(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()


ROUTES = [
    Route("/api/version", version),
    Route("/api/tags", tags),
    *(Route(f"/api/{x.__name__}", x, methods=["POST"]) for x in (show, generate, chat)),
]
