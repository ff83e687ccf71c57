from pathlib import Path

import pytest
import yaml
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    wrappers_pb2,
)
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import mtsm
from mtsm.runtimes.tf_serving.protocol import DEFAULT_FOLDER

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "saved_models"

# tensorflow-serving-api lacks these two protos, so their fields are declared as TF Serving's
# session_bundle_config.proto and its configuration guide have them.
NUMBER = ".google.protobuf.Int64Value"
MESSAGES = {
    "Batching": {
        "max_batch_size": NUMBER,
        "batch_timeout_micros": NUMBER,
        "max_enqueued_batches": NUMBER,
        "num_batch_threads": NUMBER,
        "pad_variable_length_inputs": "TYPE_BOOL",
    },
    "Prometheus": {"enable": "TYPE_BOOL", "path": "TYPE_STRING"},
    "Monitoring": {"prometheus_config": ".Prometheus"},
}


@pytest.fixture(scope="module")
def parse():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(
        name="serving.proto", syntax="proto3", dependency=[wrappers_pb2.DESCRIPTOR.name]
    )
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            own = {"type_name" if kind.startswith(".") else "type": kind}
            message.field.add(name=field, number=number, **own)
    pool.Add(file)

    def parse(name):
        message = message_factory.GetMessageClass(pool.FindMessageTypeByName(name.title()))()
        return text_format.Parse((FOLDER / f"{name}.config").read_text(), message)

    return parse


def test_the_model_is_where_export_and_the_client_expect_it():
    text = (FOLDER / "models.config").read_text()
    (model,) = text_format.Parse(text, ModelServerConfig()).model_config_list.config
    assert mtsm.Client("127.0.0.1").runtime.url.endswith(f"/v1/models/{model.name}:predict")
    assert FOLDER / Path(model.base_path).relative_to("/models") == ROOT / DEFAULT_FOLDER

    rollback = text.partition("in its place: ")[2].partition("\n")[0]
    pinned = text_format.Parse(
        text.replace("latest { num_versions: 1 }", rollback), ModelServerConfig()
    )
    assert pinned.model_config_list.config[0].model_version_policy.specific.versions == [1]


def test_batching_takes_the_clients_requests_and_monitoring_is_on(parse):
    assert parse("batching").max_batch_size.value >= mtsm.Client("127.0.0.1").runtime.batch_size
    assert parse("batching").pad_variable_length_inputs
    assert parse("monitoring").prometheus_config.enable


def test_both_services_read_every_configuration_file():
    services = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]
    assert list(services) == ["cpu", "gpu"]
    for service in services.values():
        named = {flag.partition("=/models/")[2] for flag in service["command"]} - {""}
        assert named == {path.name for path in FOLDER.glob("*.config")}
        assert service["volumes"] == ["./:/models:ro"]


@pytest.mark.slow
def test_an_export_carries_the_same_configuration_and_mounts_its_own_versions(exported):
    extras = exported / "assets.extra"
    for path in FOLDER.glob("*.config"):
        assert (extras / path.name).read_text() == path.read_text()
    assert "docker compose up" in (extras / "README.md").read_text()
    for service in yaml.safe_load((extras / "compose.yaml").read_text())["services"].values():
        mounts = {inner: outer for outer, inner, _ in (x.split(":") for x in service["volumes"])}
        assert (extras / mounts["/models/mtsm"]).resolve() == exported.parent
        named = [Path(flag.partition("=")[2]) for flag in service["command"] if "_file=" in flag]
        assert [(extras / mounts[str(x.parent)] / x.name).is_file() for x in named] == [True] * 3
