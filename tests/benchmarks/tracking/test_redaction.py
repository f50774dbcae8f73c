import pytest

from benchmarks.tracking.redaction import Redactor


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model.api_key": "0123456789"}, {"model.api_key": "[redacted]"}),
        ({"data.password": 1234}, {"data.password": "[redacted]"}),
        (
            {"data.s3": {"secret_key": "a", "zone": "b"}},
            {"data.s3": {"secret_key": "[redacted]", "zone": "b"}},
        ),
        ({"init": "https://a:b@host.invalid/w.pt?sig=c"}, {"init": "https://host.invalid/w.pt"}),
        ({"model.login": ["hf_" + "a" * 34]}, {"model.login": ["[redacted]"]}),
        ({"model.login": "is from-environment"}, {"model.login": "is [redacted]"}),
        (
            {"model.token": "0123456789", "sweep": "s model.token=01234... 9f"},
            {"model.token": "[redacted]", "sweep": "s model.token=[redacted]"},
        ),
        ({"model.token_mixer": "attention", "model.readout_token": "cls", "model.cls_token": True}, None),
        ({"model.backbone": "resnet18:3@weights.pt", "model.num_tokens": 12345678}, None),
    ],
)
def test_credentials_are_redacted_and_ordinary_settings_are_kept(monkeypatch, config, expected):
    monkeypatch.setenv("HUB_TOKEN", "from-environment")
    assert Redactor(config).redact_value(config) == (expected or config)
