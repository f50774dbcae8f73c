"""Redaction of credentials in the settings and strings that are sent to W&B."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

REDACTED = "[redacted]"
MIN_SECRET_LENGTH = 8
"""Shorter values are ordinary settings (`readout_token="cls"`), unless their name is a password's."""
PASSWORD_NAME = re.compile(r"password|passwd|passphrase|secret|credential", re.IGNORECASE)
TOKEN_NAME = re.compile(
    r"(token|jwt|(api|access|private|account|license)[_-]?key(_id)?|(\b|_)(auth|authorization|cookie))$",
    re.IGNORECASE,
)
TOKEN_FORMAT = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|wandb_v1_\w{30,}"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]+\.[\w-]+\.[\w-]*)"
)
URL = re.compile(r"(?P<scheme>\b[a-zA-Z][\w+.-]*://)(?:[^\s/]*@)?(?P<location>[^\s?#]*)(?:[?#][^\s'\"]*)?")


def strip_url_credentials(text: str) -> str:
    """Remove the user information, query and fragment from every URL in `text`."""
    return URL.sub(r"\g<scheme>\g<location>", text)


def find_secrets(value: Any, name: str = "") -> Iterator[str]:
    """Yield the strings nested in `value` whose key names a credential."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from find_secrets(item, name if PASSWORD_NAME.search(name) else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from find_secrets(item, name)
    elif isinstance(value, str | int) and not isinstance(value, bool) and (text := str(value)):
        is_token = TOKEN_NAME.search(name) and len(text) >= MIN_SECRET_LENGTH
        if is_token or PASSWORD_NAME.search(name):
            yield text


class Redactor:
    """Redacts the credentials of one run's `config` and of the environment, wherever they are quoted."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.secrets = {*find_secrets(config)}
        self.secrets |= {secret for secret in find_secrets(os.environ) if len(secret) >= MIN_SECRET_LENGTH}
        self.secret_settings = [name for name, value in config.items() if any(find_secrets(value, name))]

    def redact_value(self, value: Any, name: str = "") -> Any:
        """Return a copy of the JSON-like `value`, stored under the key `name`, without credentials."""
        if isinstance(value, Mapping):
            if PASSWORD_NAME.search(name):
                return REDACTED
            return {key: self.redact_value(item, str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact_value(item, name) for item in value]
        if any(find_secrets(value, name)):
            return REDACTED
        return self._redact_text(value) if isinstance(value, str) else value

    def _redact_text(self, text: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            if len(secret) >= MIN_SECRET_LENGTH:
                text = text.replace(secret, REDACTED)
        for name in self.secret_settings:
            # A sweep name may truncate or escape the value, so the match extends to the next setting.
            text = re.sub(rf"({re.escape(name)}(?:=| is )).*?(?= [\w.]+=|$)", rf"\1{REDACTED}", text)
        return TOKEN_FORMAT.sub(REDACTED, strip_url_credentials(text))
