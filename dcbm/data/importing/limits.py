"""How large an import may be. The limits on one image are in `dcbm.data.decoding` and `scans`."""

from dcbm.errors import DCBMError

LIMITS = {
    "rows": 2_000_000,
    "columns": 10_000,
    "cells": 200_000_000,
    "concepts": 5_000,
    "classes": 20_000,
    "bytes": 2_000_000_000,
}


def check_limit(what: str, count: int, holder: object, fix: str = "Import a part of it.") -> None:
    if count > LIMITS[what]:
        raise DCBMError(f"{holder} has more than the limit of {LIMITS[what]:,} {what}. {fix}")
