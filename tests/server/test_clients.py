"""Each protocol's own client gets the command line's caption from `mtsm serve`."""

import base64
import json
import signal
from pathlib import Path

import ollama
import openai
import pytest
import requests

import mtsm
from tests.helpers import call

STORED = Path(__file__).parents[1] / "stored"
FOLDER = STORED / "litert_1" / "model"
PHOTO = sorted(STORED.glob("version_3_language_model/data/*.png"))[0]
B64 = base64.b64encode(PHOTO.read_bytes()).decode()
DATA_URL = f"data:image/png;base64,{B64}"


@pytest.fixture(scope="module")
def url(command):
    with command(FOLDER) as process:
        yield process.url


@pytest.fixture(scope="module")
def caption():
    return call("caption", PHOTO, "--model", FOLDER).stdout.strip().split("\t")[1]


def test_openais_client(url, caption):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
    assert [model.id for model in client.models.list()] == ["model", "model:sentence"]
    assert client.models.retrieve("model:sentence").id == "model:sentence"
    content = [{"type": "image_url", "image_url": {"url": DATA_URL}}]
    chat = {"model": "model", "messages": [{"role": "user", "content": content}]}
    (choice,) = client.chat.completions.create(**chat, temperature=0.1, max_tokens=4096).choices
    assert (choice.message.content, choice.finish_reason) == (caption, "stop")
    with client.chat.completions.stream(**chat, stream_options={"include_usage": True}) as stream:
        assert stream.get_final_completion().choices[0].message.content == caption

    content = [
        {"type": "input_text", "text": "Say it."},
        {"type": "input_image", "image_url": DATA_URL},
    ]
    asked = {"model": "model:sentence", "input": [{"role": "user", "content": content}]}
    assert client.responses.create(**asked).output_text == caption
    with client.responses.stream(**asked) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == caption
    with pytest.raises(openai.BadRequestError, match="ask for the model model:sentence"):
        client.responses.create(**asked | {"model": "model"})
    with pytest.raises(openai.NotFoundError, match="There is model, model:sentence"):
        client.chat.completions.create(**chat | {"model": "model:detailed"})


def test_ollamas_client(url, caption):
    client, messages = ollama.Client(url), [{"role": "user", "content": "", "images": [PHOTO]}]
    assert [model.model for model in client.list().models] == ["model:latest", "model:sentence"]
    assert "vision" in client.show("model:latest").capabilities
    assert client.generate("model").done_reason == "load"
    assert client.generate("model", "", images=[PHOTO]).response == caption
    assert client.chat("model", messages).message.content == caption
    assert (
        "".join(x.response for x in client.generate("model", images=[PHOTO], stream=True))
        == caption
    )
    assert (
        "".join(x.message.content for x in client.chat("model", messages, stream=True)) == caption
    )
    with pytest.raises(ollama.ResponseError, match="not an image"):
        client.generate("model", images=[b"text"])


@pytest.mark.slow
def test_markitdown_describes_a_photo(url, caption):
    import markitdown

    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
    converter = markitdown.MarkItDown(llm_client=client, llm_model="model:sentence")
    assert f"# Description:\n{caption}" in converter.convert(PHOTO).markdown


def test_tf_servings_clients(url, caption):
    assert call("caption", PHOTO, "--server", url).stdout == f"{PHOTO}\t{caption}\n"
    assert mtsm.Client(f"{url}/v1/models/model/versions/1").caption(PHOTO)[0].text == caption
    model = f"{url}/v1/models/mtsm"
    body = {"inputs": {"image_bytes": [{"b64": B64}, {"b64": "AAAA"}]}}
    outputs = requests.post(f"{model}:predict", json=body).json()["outputs"]
    assert (outputs["caption"], list(map(bool, outputs["error"]))) == ([caption, ""], [False, True])
    assert requests.get(model).json()["model_version_status"][0]["state"] == "AVAILABLE"
    signatures = requests.get(f"{model}/metadata").json()["metadata"]["signature_def"]
    assert signatures["signature_def"]["serving_default"]["outputs"].keys() == outputs.keys()


@pytest.mark.slow
def test_it_forwards_to_a_server_behind_a_key_and_a_folder_needs_no_tensorflow(
    command, url, caption, monkeypatch
):
    with command("--server", url, MTSM_API_KEY="secret") as front:
        assert "401" in call("caption", PHOTO, "--server", front.url, status=1).stderr
        monkeypatch.setenv("MTSM_API_KEY", "secret")
        assert caption in call("caption", PHOTO, "--server", front.url).stdout
    with command(FOLDER) as process:
        assert mtsm.Client(process.url, api_key="secret").caption(PHOTO)[0].text == caption
        libraries = Path(f"/proc/{process.pid}/maps").read_text()
        assert ("ai_edge_litert" in libraries, "/tensorflow/" in libraries) == (True, False)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0


def test_text_is_a_prompt_unless_the_name_fixes_a_style(fake):
    client = ollama.Client(fake.url)

    def said(model, **options):
        return client.generate(model, "Why not?", images=[PHOTO], **options).response.split(" ", 1)[
            1
        ]

    assert [said(f"fake{tag}") for tag in ("", ":sentence", ":detailed")] == [
        "Why not?",
        "sentence",
        "detailed",
    ]
    assert said("fake", options={"stop": [" not"]}) == "Why"
    with pytest.raises(ollama.ResponseError, match="cannot honour `suffix`"):
        said("fake", suffix="and so on")


def test_labels_come_from_the_keywords_if_the_schema_allows(fake):
    body = {
        "model": "fake:latest",
        "format": "json",
        "stream": False,
        "images": [B64],
        "suffix": "",
    }
    body |= {"prompt": "Give label objects.", "options": {"temperature": 0.1, "stop": ["\n\n"]}}
    reply = requests.post(f"{fake.url}/api/generate", json=body).json()
    numbers = {"confidence": 0.994, "topicality": 0.994}
    labels = [{"name": name} | numbers for name in ("mallard", "duck", "bird", "animal")]
    assert json.loads(reply["response"]) == {"labels": labels}
    for prompt in "Give labels, and say which are NSFW.", "Give the invoice's total.":
        assert (
            requests.post(f"{fake.url}/api/generate", json=body | {"prompt": prompt}).status_code
            == 400
        )

    def with_schema(*fields):
        item = {"properties": {name: {} for name in fields}, "required": fields}
        schema = {"type": "object", "properties": {"labels": {"type": "array", "items": item}}}
        return openai.OpenAI(base_url=f"{fake.url}/v1", api_key="unused").responses.create(
            model="fake",
            input=[{"role": "user", "content": [{"type": "input_image", "image_url": DATA_URL}]}],
            text={"format": {"type": "json_schema", "name": "labels", "schema": schema}},
        )

    assert json.loads(with_schema("name").output_text)["labels"][0] == {"name": "mallard"}
    with pytest.raises(openai.BadRequestError, match="cannot fill in `nsfw`"):
        with_schema("name", "nsfw")
