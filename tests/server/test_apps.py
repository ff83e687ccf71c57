"""Requests as apps send them, through the real clients."""

import base64
import json

import ollama
import openai
import pydantic
import pytest
from PIL import Image

from mtsm.server.service import WITHOUT_IMAGE
from tests.helpers import encoded

KEYWORDS = ["mallard", "duck", "bird", "animal"]
TOOL = {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}


def photo(width):
    return encoded(Image.new("RGB", (width, 2)))


def showing(*widths, text=""):
    urls = (f"data:image/png;base64,{base64.b64encode(photo(x)).decode()}" for x in widths)
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}


@pytest.fixture
def client(fake):
    return openai.OpenAI(base_url=f"{fake.url}/v1", api_key="-", _strict_response_validation=True)


@pytest.fixture
def chat(client):
    def chat(*messages, **options):
        (choice,) = client.chat.completions.create(
            model="fake", messages=messages, **options
        ).choices
        return choice.message.content, choice.finish_reason

    return chat


def test_text_alone_gets_a_fixed_sentence(fake, client, chat):
    title = {"role": "user", "content": "Generate a title for this chat. " * 1000}
    assert chat(title) == (WITHOUT_IMAGE, "stop")
    assert chat({"role": "user", "content": "Hi"}, max_tokens=1) == ("This", "length")
    assert client.responses.create(model="fake", input="Hi").output_text == WITHOUT_IMAGE
    assert ollama.Client(fake.url).chat("fake", [title]).message.content == WITHOUT_IMAGE
    with pytest.raises(openai.BadRequestError, match="describes images"):
        chat(title, response_format={"type": "json_object"})
    assert not fake.runtime.batches


def test_tools_are_ignored_unless_a_call_is_required(fake, client, chat):
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
    history = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    history += [{"role": "tool", "tool_call_id": "1", "content": "Found."}, showing(3)]
    assert chat(*history, tools=[TOOL], tool_choice="auto") == (
        "<script>3</script> sentence",
        "stop",
    )
    messages = [{"role": "tool", "content": "Found."}, {"role": "user", "images": [photo(4)]}]
    reply = ollama.Client(fake.url).chat("fake", messages, tools=[TOOL])
    assert reply.message.content == "<script>4</script> sentence"
    items = [{"type": "function_call_output", "call_id": "1", "output": "Found."}, showing(5)]
    reply = client.responses.create(model="fake", input=items, tools=[{"type": "web_search"}])
    assert reply.output_text == "<script>5</script> sentence"
    for choice in "required", {"type": "function", "function": {"name": "search"}}:
        with pytest.raises(openai.BadRequestError, match="`tool_choice` requires a call"):
            chat(showing(3), tools=[TOOL], tool_choice=choice)


def test_a_chat_is_about_its_newest_photo_and_its_newest_text(fake, chat):
    earlier = showing(3, text="First?"), {"role": "assistant", "content": "A wall."}
    assert chat(*earlier, showing(4, 5, text="Second?"))[0] == "<script>5</script> Second?"
    assert chat(*earlier, {"role": "user", "content": "Why?"})[0] == "<script>3</script> Why?"
    frames = [{"role": "user", "content": "Image:", "images": [photo(x)]} for x in (6, 7)]
    reply = ollama.Client(fake.url).chat("fake:sentence", frames)
    assert reply.message.content == "<script>7</script> sentence"


def test_few_tokens_give_the_start_of_the_caption(fake, client, chat):
    asked = showing(3, text="One two three four five six.")
    assert chat(asked, max_tokens=5) == ("<script>3</script> One two three four", "length")
    assert chat(asked, max_tokens=7)[1] == "stop"
    reply = client.responses.create(model="fake", input=[asked], max_output_tokens=2)
    assert (reply.output_text, reply.status) == ("<script>3</script> One", "incomplete")
    assert reply.usage.input_tokens_details.cached_tokens == 0
    assert (reply.usage.output_tokens, reply.usage.output_tokens_details.reasoning_tokens) == (2, 0)
    reply = ollama.Client(fake.url).generate("fake", images=[photo(3)], options={"num_predict": 1})
    assert (reply.response, reply.done_reason) == ("<script>3</script>", "length")


class Tags(pydantic.BaseModel):
    tags: list[str]


class Label(pydantic.BaseModel):
    name: str
    confidence: float


class Described(pydantic.BaseModel):
    description: str | None
    labels: list[Label] = pydantic.Field(max_length=2)


class Rated(Tags):
    mood: str


def test_a_schema_of_a_caption_and_keywords_is_filled_and_another_is_refused_by_name(
    fake, client, chat
):
    def parsed(kind):
        asked = {"model": "fake", "messages": [showing(3, text="Tag it.")], "response_format": kind}
        return client.chat.completions.parse(**asked).choices[0].message.parsed

    assert parsed(Tags).tags == KEYWORDS
    labels = [Label(name=name, confidence=0.994) for name in KEYWORDS[:2]]
    assert parsed(Described) == Described(description="<script>3</script> sentence", labels=labels)
    with pytest.raises(openai.BadRequestError, match="cannot fill in `mood`"):
        parsed(Rated)
    asked = {"images": [photo(3)], "format": Tags.model_json_schema(), "stream": True}
    pieces = ollama.Client(fake.url).generate("fake", "Tag it.", **asked)
    assert json.loads("".join(piece.response for piece in pieces)) == {"tags": KEYWORDS}
    asked = showing(3, text='Respond in JSON with the key "tags".')
    assert json.loads(chat(asked, response_format={"type": "json_object"})[0]) == {"tags": KEYWORDS}
