"""Data sets from OpenML."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sleepjax.errors import InputError
from sleepjax.io.datasets.arff import read_arff
from sleepjax.io.datasets.formats import Found
from sleepjax.io.download import DownloadError, fetch
from sleepjax.io.tables.rows import TextRow

OPENML_URL = "https://www.openml.org"


def openml_address(number: int, kind: str = "d") -> str:
    """The address of a data set's page, or of another `kind` of thing about it."""
    return f"{os.environ.get('SLEEPJAX_OPENML_URL', OPENML_URL).rstrip('/')}/{kind}/{number}"


def read_openml(number: int, keep: Callable[[TextRow], bool] | None = None) -> Found:
    """An OpenML data set with its default labels, less the columns that OpenML marks as ids or as ignored."""
    advice = f"Get the ARFF file from {openml_address(number)} on another machine, and pass its path."
    try:
        about = fetch(openml_address(number, "api/v1/json/data"), f"openml-{number}.json", _description, advice)
    except DownloadError as error:
        raise _own_error(error.reply) or error from None
    is_deactivated = about.get("status") == "deactivated"
    try:
        name, checksum = f"openml-{number}.arff", about.get("md5_checksum")
        sheet, *_ = fetch(about.get("url", ""), name, lambda path: read_arff(path, "utf-8", keep), advice, checksum)
    except InputError as error:
        if is_deactivated:
            raise InputError(
                f"OpenML has deactivated this data set, and its file cannot be had. {openml_address(number)} lists its "
                "other versions."
            ) from None
        raise (isinstance(error, DownloadError) and _own_error(error.reply)) or error from None
    present = {column.name for column in sheet.columns}
    ignored = _names(about.get("ignore_attribute"), present) + _names(about.get("row_id_attribute"), present)
    sheet = sheet.only([column for column in sheet.columns if column.name not in ignored])
    sheet.how = f"ARFF from OpenML (data set {number}{', which OpenML has deactivated' * is_deactivated})"
    return Found(sheet, tuple(_names(about.get("default_target_attribute"), present)))


def _description(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())["data_set_description"])
    except (ValueError, KeyError, TypeError):
        raise InputError("the answer is not OpenML's description of a data set.") from None


def _own_error(reply: bytes) -> InputError | None:
    """What OpenML itself says is wrong, if the reply is one of its errors."""
    if message := re.search(rb'"message"\s*:\s*"([^"]*)"|<oml:message>([^<]*)', reply):
        return InputError(f"OpenML answers: {(message[1] or message[2] or b'').decode(errors='replace')!r:.200}.")
    return None


def _names(value: Any, present: set[str | None]) -> list[str]:
    """The columns in a field that holds a list, a name, or names between commas."""
    texts = np.ravel(value or []).tolist()
    return [name.strip(' "') for text in texts for name in ([text] if text in present else text.split(","))]
