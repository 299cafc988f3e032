"""Keeping those who remove things apart from those who are adding things that no record names yet.

Each writes a claim and then reads the others', so of two who start together at least one sees the other. A claim is
renewed while its work runs, and lapses if its process dies. Ages are by the store's clock.
"""

import logging
import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from dcbm.errors import DCBMError, NotFoundError
from dcbm.store.base import Store
from dcbm.store.records import Record, encode_record, read_record

Kind = Literal["images", "models", "releases", "removal"]

FOLDER = ".claims"
RENEWAL_SECONDS = 15.0
LAPSE_SECONDS = 120.0

logger = logging.getLogger(__name__)


class Claim(Record):
    FORMAT = "dcbm.claim"

    kind: Kind  # what it adds, unless it removes
    name: str  # of the dataset or model, if it is about one
    work: str  # for people, as in "a sweep of lesions"


@contextmanager
def adding(store: Store, kind: Kind, name: str, work: str) -> Iterator[None]:
    """Any number of these run at once. Each waits for a removal that is under way."""
    with _held(store, Claim(kind=kind, name=name, work=work)) as key:
        told = False
        while removal := _removal(_others(store, key)):
            told = told or _tell(removal)
            time.sleep(0.5)
        yield


@contextmanager
def removing(store: Store, work: str) -> Iterator[list[Claim]]:
    """One runs at a time. It is given the claims that it must respect; nothing else starts to add until it ends."""
    told = False
    while True:
        with _held(store, Claim(kind="removal", name="", work=work)) as key:
            others = _others(store, key, end_lapsed=True)
            if not (removal := _removal(others)):
                yield others
                return
        told = told or _tell(removal)
        time.sleep(random.uniform(0.2, 1))


@contextmanager
def _held(store: Store, claim: Claim) -> Iterator[str]:
    key, data, ended = f"{FOLDER}/{secrets.token_hex(8)}.json", encode_record(claim), threading.Event()

    def renew() -> None:
        while not ended.wait(RENEWAL_SECONDS):
            with suppress(DCBMError):  # the work itself reports a store that fails
                if store.exists(key):
                    store.replace(key, data)

    store.create(key, data)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield key
        if not store.exists(key):
            raise DCBMError(
                f"The workspace was cleaned while {claim.work} stood still, so what it stored may not be whole. "
                "Run the same command again."
            )
    finally:
        ended.set()
        renewer.join()
        with suppress(DCBMError):
            store.delete(key)


def _others(store: Store, own: str, end_lapsed: bool = False) -> list[Claim]:
    files = {file.key: file for file in store.files(FOLDER) if file.name.endswith(".json")}
    if own not in files:
        return []
    now, claims = files.pop(own).modified, []
    for key, file in files.items():
        if now - file.modified <= LAPSE_SECONDS:
            with suppress(NotFoundError):
                claims.append(read_record(store, key, Claim))
        elif end_lapsed:
            store.delete(key)
    return claims


def _removal(claims: list[Claim]) -> Claim | None:
    return next((claim for claim in claims if claim.kind == "removal"), None)


def _tell(removal: Claim) -> bool:
    logger.info("Waiting for %s to end. If it was killed, that takes %d seconds.", removal.work, LAPSE_SECONDS)
    return True
