"""The model file: a format name, a version, a checksum and the fit."""

import hashlib
import json
import os
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from leastwise.errors import LeastwiseError
from leastwise.io.atomic_write import PathLike, require_writable, write_atomically
from leastwise.models.core.fit import FittedModel
from leastwise.serialization.codec import count_base64_bytes
from leastwise.serialization.schema.fit import decode_fit, encode_fit
from leastwise.serialization.schema.parts.registry import require_part_schema
from leastwise.version import __version__
lazy from leastwise.monitoring.reference import attach_reference, scan_reference
lazy from leastwise.serialization.disclosure.detection import scan_disclosures
lazy from leastwise.serialization.disclosure.refusal import remove_disclosures
lazy from leastwise.serialization.migration import migrate_version1

FORMAT, VERSION = "leastwise-model", 2
MAX_BYTES = 1 << 30
_CHUNK_BYTES = 1 << 20
_REFUSAL = "The model was not saved, because its file"


def save_model(fit: FittedModel, path: PathLike, allow_disclosure: bool = False) -> None:
    """Write `fit` atomically. Unless `allow_disclosure`, refuse a file that would disclose training data."""
    input_paths = () if fit.dataset is None else fit.input_paths  # a loaded fit may replace its own model file
    require_writable(path, input_paths)
    require_part_schema(fit)
    # The persisted properties can cost many refits, so test the size of the arrays that exist first.
    _require_size(count_base64_bytes((fit.estimate, fit.bread, fit.predictor_basis, fit.part)))
    if allow_disclosure:
        detached = attach_reference(fit).detach()
    else:
        reference, disclosures = fit.run_with_summaries(scan_reference(fit), scan_disclosures(fit))
        detached = remove_disclosures(fit.copy_with(reference=reference), disclosures, _REFUSAL).detach()
    try:
        model = encode_fit(detached)
        decode_fit(model)
    except (ValueError, TypeError) as error:  # better now, while the data is available, than on loading
        raise LeastwiseError(f"This fit cannot be saved, since its file would not load: {error}.") from None
    header = {"format": FORMAT, "version": VERSION, "package_version": __version__}
    model_text = _format_json(model)  # formatted once, since it may hold hundreds of megabytes
    header["checksum"] = _compute_checksum(model_text)
    text = f'{_format_json(header).removesuffix("}")},"model":{model_text}}}\n'
    _require_size(len(text))
    write_atomically(path, text, input_paths)


def load_model(path: PathLike, verify: Callable[[FittedModel], object]) -> FittedModel:
    """Read a model file of any version. `verify` must use the fit; if it raises, the file is damaged."""
    name, expanded_path = repr(os.fspath(path)), Path(path).expanduser()
    document = _read_json(expanded_path, name)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LeastwiseError(f"{name} is not a leastwise model. Make one with fit.save or --save.")
    if type(version := document.get("version")) is int and version > VERSION:
        raise LeastwiseError(f"{name} has format version {version}, from a newer leastwise. Upgrade to open it.")
    try:
        model = document["model"]
        if version not in range(1, VERSION + 1) or document["checksum"] != _compute_checksum(_format_json(model)):
            raise ValueError("its checksum or version does not match its content")
        decoded = decode_fit(migrate_version1(model) if version == 1 else model)
        fit = decoded.copy_with(model_path=os.fspath(expanded_path.absolute()))
        verify(fit)
    except Exception as error:  # the content is arbitrary, so migration and `verify` can raise any type
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise LeastwiseError(f"The model in {name} is damaged: {cause}. Restore it, or fit and save again.") from error
    return fit


def _require_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise LeastwiseError(
            f"This model would take at least {byte_count:,} bytes, and a model file may have {MAX_BYTES:,}."
        )


def _read_json(path: Path, name: str) -> Any:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise LeastwiseError(f"{name} has {size:,} bytes, and a model file may have {MAX_BYTES:,}.")
        with path.open("rb") as file:  # in chunks, since a pipe has no size
            content = b"".join(islice(iter(lambda: file.read(_CHUNK_BYTES), b""), MAX_BYTES // _CHUNK_BYTES))
    except OSError as error:
        raise LeastwiseError(f"Cannot read {name}: {error.strerror}.") from None
    try:
        return json.loads(content)
    except ValueError, RecursionError:
        raise LeastwiseError(f"{name} is damaged or is not a leastwise model: it is not complete JSON.") from None


def _format_json(value: Any) -> str:
    """The documented checksum is defined on this exact output of the standard library."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _compute_checksum(model_text: str) -> str:
    return hashlib.sha256(model_text.encode()).hexdigest()
