"""The options of `dcbm serve`, which are also the `args` of a Serve configuration."""

import os
import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, SecretStr, field_validator, model_validator

from dcbm.errors import DCBMError
from dcbm.options.base import Address, Flag, Options, WorkspaceOptions

TOKEN_VARIABLE = "DCBM_TOKEN"
DEFAULT_PORT = 8000


class AccessOptions(Options):
    token: Annotated[
        SecretStr | None, Flag("The bearer token that callers must send.", kind=str, variable=TOKEN_VARIABLE)
    ] = None
    allow_unauthenticated: Annotated[bool, Flag("Serve other machines without a token.")] = False

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr) -> SecretStr:
        text = token.get_secret_value().strip()  # a secret read from a file often ends in a newline
        if not text or not all("!" <= character <= "~" for character in text):
            raise ValueError("it must be ASCII without spaces. Make one with: openssl rand -hex 32")
        return SecretStr(text)


class HostOptions(AccessOptions):
    host: Annotated[str, Flag("The address to listen on. Any but loopback needs a token.")] = "127.0.0.1"


class ReplicaOptions(AccessOptions, WorkspaceOptions):
    model_config = ConfigDict(allow_inf_nan=False)

    noun: ClassVar[str] = "service setting"

    user_header: Annotated[
        str | None,
        Flag("The header in which a trusted proxy names the reviewer.", shown_default="they type their names"),
    ] = None

    min_replicas: Annotated[int, Field(ge=1), Flag("The fewest replicas.")] = 1
    max_replicas: Annotated[
        int | None, Field(ge=1), Flag("The most replicas under load.", shown_default="as many as fit, up to 8")
    ] = None
    cpus: Annotated[float | None, Field(ge=0), Flag("Cores reserved by each replica.", shown_default="up to 4")] = None
    gpus: Annotated[
        float | None, Field(ge=0, le=1), Flag("Each replica's share of a GPU.", shown_default="1 if there is one")
    ] = None
    threads: Annotated[
        int | None, Field(ge=1), Flag("Each replica's threads for the backbone.", shown_default="its cores")
    ] = None
    target_requests: Annotated[float, Field(gt=0), Flag("Add replicas above this many requests in each.")] = 8
    upscale_delay_s: Annotated[float, Field(ge=0), Flag("Seconds of load before a replica is added.")] = 10
    downscale_delay_s: Annotated[float, Field(ge=0), Flag("Seconds of calm before one is removed.")] = 300

    max_batch_size: Annotated[
        int | None, Field(ge=1), Flag("Images in one pass of the backbone.", shown_default="4; 64 on a GPU")
    ] = None
    max_queued_images: Annotated[int, Field(ge=1), Flag("A replica that holds this many answers 503.")] = 64
    max_body_mb: Annotated[float, Field(gt=0), Flag("A larger request gets a 413.")] = 64
    access_log: Annotated[bool, Flag("Log each request on stderr, as JSON.")] = True

    @field_validator("user_header")
    @classmethod
    def _names_a_header(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise ValueError("it must be the name of a header, such as X-Forwarded-User")
        if name.lower() in ("authorization", "cookie"):
            raise ValueError(f"{name} holds a secret, which would be stored as the reviewer. Name another header")
        return name

    @model_validator(mode="after")
    def _replicas_in_order(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise DCBMError(f"max_replicas is {self.max_replicas}, below min_replicas, which is {self.min_replicas}.")
        return self


class ServeOptions(ReplicaOptions, HostOptions):
    port: Annotated[int, Flag("0 takes any free port.")] = DEFAULT_PORT
    address: Address = None


class ServiceSettings(ReplicaOptions):
    """What a replica is given."""

    models: list[str] = Field([])  # none: every model that is in production, now or later

    @property
    def max_body_bytes(self) -> int:
        return round(self.max_body_mb * 1_000_000)


def read_settings(values: dict[str, Any]) -> ServiceSettings:
    """Without a token among the values, the environment's is taken."""
    if values.get("token") is None:
        values = values | {"token": os.environ.get(TOKEN_VARIABLE) or None}
    return ServiceSettings(**values)
