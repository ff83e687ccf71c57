"""OpenAI's protocol: chat completions and responses."""

import json
import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import pydantic
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mtsm.server.limits import RefusedError
from mtsm.server.service import Answer, Message, Question, Service, parsed, refuse_given

PATHS = "/v1/chat/completions", "/v1/responses", "/v1/models"

_Json = dict[str, Any]
_Count = Annotated[int, pydantic.Field(ge=1)] | None


class _Open(pydantic.BaseModel, extra="allow"):
    """Clients send many parameters that make no difference to a caption."""


class _Url(_Open):
    url: str


class _Part(_Open):
    type: Literal["text", "input_text", "output_text", "refusal", "image_url", "input_image"]
    text: str = ""
    image_url: _Url | str | None = None


class _Message(_Open):
    """In a response's input, a tool's call and its output have no role."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"] = "tool"
    content: str | list[_Part] | None = None

    @property
    def plain(self) -> Message:
        if not isinstance(self.content, list):
            return Message(self.role, [self.content or ""], [])
        images = (part.image_url for part in self.content if "image" in part.type)
        urls = [image.url if isinstance(image, _Url) else image or "" for image in images]
        return Message(self.role, [part.text for part in self.content], urls)


class _Schema(_Open):
    schema_: _Json = pydantic.Field(default={}, alias="schema")


class _Format(_Schema):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _Schema | None = None

    @property
    def wanted(self) -> _Json | None:
        return None if self.type == "text" else (self.json_schema or self).schema_


class _Text(_Open):
    format: _Format = _Format()


class _Chat(_Open):
    model: str
    messages: list[_Message]
    stream: bool | None = None
    stream_options: _Json | None = None
    n: Literal[1] | None = None
    max_tokens: _Count = None
    max_completion_tokens: _Count = None
    stop: str | list[str] | None = pydantic.Field(default=None, max_length=100)
    response_format: _Format | None = None


class _Responses(_Open):
    model: str
    input: str | list[_Message]
    instructions: str | None = None
    stream: bool | None = None
    max_output_tokens: _Count = None
    text: _Text | None = None


def error_body(error: RefusedError) -> _Json:
    """Return a refusal as OpenAI's clients read it."""
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    code = {401: "invalid_api_key", 404: "model_not_found"}.get(error.status)
    return {"error": {"message": str(error), "type": kind, "param": None, "code": code}}


def describe_model(service: Service, name: str) -> _Json:
    """Return an entry of the list of models."""
    return {"id": name, "object": "model", "created": service.started, "owned_by": "mtsm"}


async def models(request: Request) -> Response:
    service: Service = request.app.state.service
    listed = [describe_model(service, name) for name in service.model_names]
    return JSONResponse({"object": "list", "data": listed})


async def chat(request: Request) -> Response:
    body = await parsed(request, _Chat)
    refuse_given(body, "logprobs", "logit_bias", "audio")
    _refuse_required_call(body)
    question = _question(body.model, body.messages)._replace(
        max_tokens=body.max_completion_tokens or body.max_tokens,
        stops=[body.stop] if isinstance(body.stop, str) else body.stop or (),
        json_schema=body.response_format.wanted if body.response_format else None,
    )
    answer: Answer = await request.app.state.service.answer(request, question)
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": body.model}
    reason, count = "length" if answer.is_cut else "stop", len(answer.pieces)
    usage = {"usage": {"prompt_tokens": 0, "completion_tokens": count, "total_tokens": count}}

    def reply(kind: str, key: str, message: _Json, reason: str | None = None) -> _Json:
        choice = {"index": 0, key: message, "logprobs": None, "finish_reason": reason}
        return head | {"object": kind, "choices": [choice]}

    if not body.stream:
        message = {"role": "assistant", "content": answer.text, "refusal": None}
        return JSONResponse(reply("chat.completion", "message", message, reason) | usage)
    deltas = [{"role": "assistant", "content": ""}, *({"content": x} for x in answer.pieces)]
    chunks = [reply("chat.completion.chunk", "delta", delta) for delta in deltas]
    chunks.append(reply("chat.completion.chunk", "delta", {}, reason))
    if (body.stream_options or {}).get("include_usage"):
        chunks.append(chunks[-1] | {"choices": []} | usage)
    return _events(f"data: {data}" for data in [*map(json.dumps, chunks), "[DONE]"])


async def responses(request: Request) -> Response:
    body = await parsed(request, _Responses)
    refuse_given(body, "previous_response_id", "conversation", "background", "prompt")
    _refuse_required_call(body)
    given = (
        [_Message(role="user", content=body.input)] if isinstance(body.input, str) else body.input
    )
    system = _Message(role="system", content=body.instructions or "")
    question = _question(body.model, [system, *given])._replace(
        max_tokens=body.max_output_tokens,
        json_schema=body.text.format.wanted if body.text else None,
    )
    answer: Answer = await request.app.state.service.answer(request, question)
    response = _response(body.model, answer)
    if not body.stream:
        return JSONResponse(response)
    return _events(
        f"event: response.{kind}\ndata: "
        + json.dumps({"type": f"response.{kind}", "sequence_number": number} | values)
        for number, (kind, values) in enumerate(_steps(response, answer))
    )


def _question(model: str, messages: Sequence[_Message]) -> Question:
    return Question.of_chat(model, [message.plain for message in messages])


def _refuse_required_call(body: _Open) -> None:
    """Chat apps offer tools with every request, and a model is free to use none."""
    for name in "tool_choice", "function_call":
        match (body.model_extra or {}).get(name):
            case None | "auto" | "none" | {"mode": "auto"} | {"allowed_tools": {"mode": "auto"}}:
                continue
        raise RefusedError(400, f"A captioner calls no tool, and `{name}` requires a call.")


def _response(model: str, answer: Answer) -> _Json:
    status, count = "incomplete" if answer.is_cut else "completed", len(answer.pieces)
    part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.is_cut else None,
        "output": [message | {"status": status, "content": [part]}],
        "parallel_tool_calls": False,
        "tool_choice": "none",
        "tools": [],
        "usage": {
            "input_tokens": 0,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": count,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": count,
        },
    }


def _steps(response: _Json, answer: Answer) -> list[tuple[str, _Json]]:
    (message,), begun = response["output"], {"status": "in_progress"}
    (part,), item = message["content"], {"output_index": 0}
    place = item | {"item_id": message["id"], "content_index": 0}
    empty: _Json = {"response": response | begun | {"output": [], "usage": None}}
    return [
        ("created", empty),
        ("in_progress", empty),
        ("output_item.added", item | {"item": message | begun | {"content": []}}),
        ("content_part.added", place | {"part": part | {"text": ""}}),
        *(("output_text.delta", place | {"delta": x, "logprobs": []}) for x in answer.pieces),
        ("output_text.done", place | {"text": answer.text, "logprobs": []}),
        ("content_part.done", place | {"part": part}),
        ("output_item.done", item | {"item": message}),
        (response["status"], {"response": response}),
    ]


def _events(events: Iterable[str]) -> Response:
    return Response("".join(f"{event}\n\n" for event in events), media_type="text/event-stream")


ROUTES = [
    Route(PATHS[0], chat, methods=["POST"]),
    Route(PATHS[1], responses, methods=["POST"]),
    Route(PATHS[2], models),
]
