"""Who may ask, how much, and what happens when many do."""

import base64
import http.client
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from mtsm.server import guards, limits
from tests.helpers import call, encoded, png_of_size


def image(width):
    return encoded(Image.new("RGB", (width, 2)))


def b64(data):
    return base64.b64encode(data).decode()


def ask(fake, data, **options):
    return requests.post(f"{fake.url}/caption", data, timeout=60, **options)


def test_another_host_needs_a_key_and_a_taken_port_is_named(fake):
    assert "Set MTSM_API_KEY" in call("serve", "--host", "0.0.0.0", status=2).stderr
    assert "Change --port" in call("serve", "--port", fake.port, status=1).stderr


def test_without_a_key_no_web_page_can_use_it(fake):
    for headers in (
        {"Host": "site.example"},
        {"Origin": "http://site.example"},
        {"Origin": "null"},
        {"Host": "["},
    ):
        assert ask(fake, image(1), headers=headers).status_code == 403
    assert not fake.runtime.batches
    assert ask(fake, image(1), headers={"Origin": fake.url}).ok


@pytest.mark.parametrize("fake", ["secret"], indirect=True)
def test_with_a_key_every_request_needs_it(fake):
    for value in "", "Bearer", "Bearer secre", "Basic secret", "Bearer sécret":
        assert ask(fake, image(1), headers={"Authorization": value}).status_code == 401
    assert requests.get(f"{fake.url}/v1/models").json()["error"]["code"] == "invalid_api_key"
    assert [requests.get(fake.url + x).status_code for x in ("/metrics", "/health")] == [401, 200]
    assert ask(fake, image(1), headers={"Authorization": "Bearer secret", "Host": "nas.example"}).ok


def test_it_fetches_no_address_and_opens_no_path(fake, tmp_path):
    (tmp_path / "a.png").write_bytes(image(1))
    for place in f"{fake.url}/health", f"file://{tmp_path}/a.png", str(tmp_path / "a.png"):
        reply = requests.post(f"{fake.url}/api/generate", json={"model": "fake", "images": [place]})
        assert (reply.status_code, "fetches no address" in reply.text) == (400, True)
    assert not fake.runtime.batches


def test_each_limit_is_refused(fake, monkeypatch):
    def begun(header, value):
        connection = http.client.HTTPConnection("127.0.0.1", fake.port, timeout=60)
        connection.putrequest("POST", "/caption")
        connection.putheader(header, value)
        connection.endheaders()
        return connection

    assert begun("Content-Length", limits.MAX_BODY_BYTES + 1).getresponse().status == 413
    assert "megapixels" in ask(fake, png_of_size(9000, 9000)).text
    instances = [{"b64": b64(image(1))}] * (limits.MAX_IMAGES + 1)
    reply = requests.post(f"{fake.url}/v1/models/fake:predict", json={"instances": instances})
    assert reply.status_code == 413
    body = {"model": "fake:sentence", "prompt": "a" * 20_001, "images": [b64(image(1))]}
    assert "20,000 characters" in requests.post(f"{fake.url}/api/generate", json=body).text

    monkeypatch.setattr(guards, "MAX_BODY_BYTES", 15)
    (endless := begun("Transfer-Encoding", "chunked")).send(b"10\r\n" + bytes(16) + b"\r\n")
    assert endless.getresponse().status == 413
    monkeypatch.setattr(guards, "UPLOAD_SECONDS", 0.01)
    assert begun("Content-Length", 5).getresponse().status == 408
    assert not fake.runtime.batches


def test_costly_formats_and_bodies_of_many_values_have_lower_limits(fake, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COSTLY_PIXELS", 99)
    picture = Image.new("RGB", (10, 10))
    replies = [ask(fake, encoded(picture, kind)) for kind in ("PNG", "JPEG", "WEBP", "TIFF")]
    assert [reply.status_code for reply in replies] == [200, 200, 400, 400]
    assert "takes WEBP of up to" in replies[2].text
    body = {"model": "fake", "extra": [[]] * limits.MAX_JSON_VALUES}
    assert requests.post(f"{fake.url}/api/generate", json=body).status_code == 413


def test_a_body_waits_unread_for_room_and_a_small_one_passes_it(fake, monkeypatch):
    monkeypatch.setattr(guards, "MAX_HELD_BYTES", 2500)
    fake.runtime.gate.clear()
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(ask, fake, image(1).ljust(1000))]
        fake.until(lambda: fake.runtime.batches)
        replies += [pool.submit(ask, fake, image(2).ljust(1000)) for _ in range(2)]
        fake.until(lambda: len(fake.queue) == 1)
        replies.append(pool.submit(ask, fake, image(3)))
        fake.until(lambda: len(fake.queue) == 2)
        fake.runtime.gate.set()
    assert all(reply.result().ok for reply in replies)
    assert [width for batch in fake.runtime.batches for width in batch] == [1, 2, 3, 2]


def test_requests_share_batches_until_the_queue_is_full_and_a_signal_lets_them_finish(fake):
    fake.runtime.gate.clear()
    files = [image(width) for width in range(1, limits.MAX_REQUESTS)] + [b"no image"]
    with ThreadPoolExecutor(len(files)) as pool:
        replies = [pool.submit(ask, fake, files[0])]
        fake.until(lambda: fake.runtime.batches)
        replies += [pool.submit(ask, fake, data) for data in files[1:]]
        fake.until(lambda: len(fake.queue) == len(files) - 1)
        refused = ask(fake, image(99))
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
        assert requests.get(f"{fake.url}/health").ok
        families = text_string_to_metric_families(requests.get(f"{fake.url}/metrics").text)
        values = {(x.name, *x.labels.values()): x.value for one in families for x in one.samples}
        assert (values["mtsm_waiting_images",], values["mtsm_requests_total", "503"]) == (31, 1)
        fake.server.should_exit = True  # What uvicorn's handler of SIGTERM does.
        fake.until(lambda: not fake.server.servers[0].is_serving())
        fake.runtime.gate.set()
        *good, bad = (reply.result() for reply in replies)
    assert [x.json()["caption"] for x in good] == [
        f"<script>{x}</script> sentence" for x in range(1, 32)
    ]
    assert (bad.status_code, len(fake.runtime.batches)) == (400, 9)


def test_a_client_that_leaves_takes_its_work_with_it(fake):
    fake.runtime.gate.clear()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ask, fake, image(1))
        fake.until(lambda: fake.runtime.batches)
        leaving = http.client.HTTPConnection("127.0.0.1", fake.port)
        leaving.request("POST", "/caption", image(2))
        fake.until(lambda: len(fake.queue))
        leaving.close()
        fake.until(lambda: not len(fake.queue))
        fake.runtime.gate.set()
    assert first.result().ok
    assert ask(fake, image(3)).ok
    assert fake.runtime.batches == [[1], [3]]


def test_no_malformed_request_gets_a_500(fake):
    data, chance = b64(image(1)), random.Random(0)
    schema = {
        "properties": {"labels": {"items": {"properties": {"name": {}}, "required": ["name"]}}}
    }
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    messages = [{"role": "user", "content": [part, {"type": "text", "text": "Say."}]}]
    ollama = {"model": "fake", "format": schema, "options": {"num_predict": 3, "stop": ["a"]}}
    bodies = {
        "/v1/chat/completions": {
            "model": "fake",
            "messages": messages,
            "stop": "a",
            "max_tokens": 3,
            "stream": True,
        },
        "/v1/responses": {
            "model": "fake",
            "input": messages,
            "text": {"format": {"type": "json_schema", "schema": schema}},
        },
        "/api/generate": ollama | {"prompt": "Say.", "images": [data]},
        "/api/chat": ollama | {"messages": [{"role": "user", "content": "Say.", "images": [data]}]},
        "/api/show": {"model": "fake"},
        "/v1/models/fake:predict": {"signature_name": "with_regions", "instances": [{"b64": data}]},
    }
    odd = [
        None,
        True,
        -1,
        0,
        10**30,
        1e308,
        "",
        " ",
        "\0",
        "\ud800",
        "é",
        "data:",
        "=",
        [],
        [[]],
        {},
        [{}],
        "Refuse this.",
    ]

    def mutated(value):
        if not isinstance(value, dict | list) or not value or chance.random() < 0.15:
            return chance.choice(odd)
        value = value.copy()
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if chance.random() < 0.15:
            del value[key]
        else:
            value[key] = mutated(value[key])
        return value

    statuses = set()
    with requests.Session() as session:
        for path, body in bodies.items():
            assert session.post(fake.url + path, json=body).ok
            texts = [json.dumps(mutated(body)).encode() for _ in range(50)]
            for text in *texts, b"", b"\xff", b"[" * 100_000, json.dumps(body).encode()[:-2]:
                reply = session.post(fake.url + path, text, timeout=60)
                statuses.add(reply.status_code)
                assert reply.ok or reply.json()["error"], text
    assert statuses == {200, 400, 404}
