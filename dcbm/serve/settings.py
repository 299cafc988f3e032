"""What an operator sets: the options of `dcbm serve`, and the `args` of a Serve configuration."""

import os
import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator, model_validator

from dcbm.errors import DCBMError, unknown_name

TOKEN_VARIABLE = "DCBM_TOKEN"


class ServiceSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    workspace: str | None = None
    models: list[str] = []  # none: every model that is in production, now or later
    token: SecretStr | None = None
    allow_unauthenticated: bool = False
    user_header: str | None = None  # in which a trusted proxy names the reviewer

    min_replicas: int = Field(1, ge=1)
    max_replicas: int | None = Field(None, ge=1)
    cpus: float | None = Field(None, ge=0)  # for each replica
    gpus: float | None = Field(None, ge=0, le=1)
    threads: int | None = Field(None, ge=1)
    target_requests: float = Field(8, gt=0)  # in progress in each replica; above it, replicas are added
    upscale_delay_s: float = Field(10, ge=0)
    downscale_delay_s: float = Field(300, ge=0)

    max_batch_size: int | None = Field(None, ge=1)
    max_queued_images: int = Field(64, ge=1)
    max_body_mb: float = Field(64, gt=0)
    access_log: bool = True

    @property
    def max_body_bytes(self) -> int:
        return round(self.max_body_mb * 1_000_000)

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()  # a secret read from a file often ends in a newline
        if not text or not all("!" <= character <= "~" for character in text):
            raise ValueError("it must be ASCII without spaces. Make one with: openssl rand -hex 32")
        return SecretStr(text)

    @field_validator("user_header")
    @classmethod
    def _names_a_header(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise ValueError("it must be the name of a header, such as X-Forwarded-User")
        if name is not None and name.lower() in ("authorization", "cookie"):
            raise ValueError(f"{name} holds a secret, which would be stored as the reviewer. Name another header")
        return name

    @model_validator(mode="after")
    def _replicas_in_order(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise ValueError(f"max_replicas is {self.max_replicas}, below min_replicas, which is {self.min_replicas}")
        return self


def read_settings(values: dict[str, Any]) -> ServiceSettings:
    """Without a token among the values, the environment's is taken."""
    if values.get("token") is None:
        values = values | {"token": os.environ.get(TOKEN_VARIABLE) or None}
    for key in values:
        if key not in ServiceSettings.model_fields:
            raise DCBMError(unknown_name("service setting", key, ServiceSettings.model_fields))
    try:
        return ServiceSettings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        which = f"setting {first['loc'][0]}" if first["loc"] else "settings"
        raise DCBMError(f"Bad service {which}: {first['msg'].removeprefix('Value error, ')}.") from None
