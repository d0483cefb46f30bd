"""Model files: a zip of ``model.json`` and ``.npy`` arrays. docs/model-files.md specifies them.

Loading sets attributes on classes marked `Saveable` and calls nothing that the file names. scikit-learn
estimators inside a model go through skops, which makes the same promise.
"""

import json
import zipfile
from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from scalemil.errors import InputError, ScalemilError, StoreError
from scalemil.io.locations import locate
from scalemil.io.outputs import output_file

FORMAT_VERSION = 2
_INDEX = "model.json"
# Fitted state that skops does not list as safe: plain data, from the library that we already trust.
_TRUSTED_FOREIGN = (
    "sklearn._loss.",
    "sklearn.ensemble._hist_gradient_boosting.",
    "sklearn.tree._tree.Tree",
    "sklearn.calibration._",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.metrics._dist_metrics.",
    "sklearn.neural_network._stochastic_optimizers.",
    "sklearn.linear_model._sgd_fast.",
    "numpy.dtype",
)


class Saveable:
    """Marks a class whose attributes are the whole of its state, and may stand in a model file.

    Attributes may be numbers, text, None, arrays, lists, tuples, dicts, other `Saveable` objects and
    scikit-learn estimators. Their names are part of the file format. To leave one out, such as a cache,
    define ``__getstate__``.
    """

    #: For a format version, the attributes that it holds in an older form. `_rebuild` makes them anew.
    _outdated: ClassVar[Mapping[int, tuple[str, ...]]] = {}

    def _rebuild(self) -> None:
        raise NotImplementedError


def _untrusted(data: bytes) -> tuple[list[str], list[str]]:
    import skops.io

    unknown = skops.io.get_untrusted_types(data=data)
    return unknown, [name for name in unknown if not name.startswith(_TRUSTED_FOREIGN)]


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    def each(values: Any) -> list[Any]:
        return [_encode(item, archive) for item in values]

    if isinstance(value, np.generic):
        return {"scalar": _encode(np.asarray(value), archive)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return {
            "objects": each(value.ravel().tolist()),
            "shape": value.shape,
            "text": value.dtype.kind == "T",
        }
    if isinstance(value, np.ndarray):
        name = f"{len(archive.filelist)}.npy"
        with archive.open(name, "w", force_zip64=True) as file:
            np.lib.format.write_array(file, value, allow_pickle=False)
        return {"array": name}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple | range):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"keys": each(value), "values": each(value.values())}
    if isinstance(value, Saveable) and type(value).__module__.startswith("scalemil."):
        state = dict(value.__getstate__() or {})  # type: ignore[call-overload]
        state.pop("_sklearn_version", None)
        name = f"{type(value).__module__}.{type(value).__name__}"
        return {"class": name, "state": dict(zip(state, each(state.values()), strict=True))}
    if type(value).__module__ == "sklearn.pipeline" and type(value).__name__ == "Pipeline":
        return {"pipeline": each(value.steps)}

    import skops.io

    data = skops.io.dumps(value)
    if refused := _untrusted(data)[1]:
        raise InputError(
            f"This model holds {', '.join(refused)}, which cannot be loaded without running code. Use parts "
            "from scalemil or scikit-learn (for a search, save its best_estimator_), or pickle the model."
        )
    name = f"{len(archive.filelist)}.skops"
    archive.writestr(name, data)
    return {"scikit-learn": name}


def _saveable_class(name: str) -> Any:
    module, _, short = name.rpartition(".")
    ours = module.startswith("scalemil.") and "__" not in module
    found = getattr(import_module(module), short) if ours else None
    if not (isinstance(found, type) and issubclass(found, Saveable)):
        raise ValueError(f"{name} is not a part of any model")
    return found


def _decode(node: Any, archive: zipfile.ZipFile, version: int) -> Any:
    if isinstance(node, list):
        return [_decode(item, archive, version) for item in node]
    if not isinstance(node, dict):
        return node
    if "scalar" in node:
        return _decode(node["scalar"], archive, version)[()]
    if "array" in node:
        with archive.open(node["array"]) as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    if "objects" in node:
        objects = np.fromiter(_decode(node["objects"], archive, version), object).reshape(node["shape"])
        return objects.astype(np.dtypes.StringDType()) if node["text"] else objects
    if "tuple" in node:
        return tuple(_decode(node["tuple"], archive, version))
    if "keys" in node:
        return dict(
            zip(
                _decode(node["keys"], archive, version),
                _decode(node["values"], archive, version),
                strict=True,
            )
        )
    if "class" in node:
        part = object.__new__(_saveable_class(node["class"]))
        outdated = {name for name in part._outdated.get(version, ()) if node["state"].get(name)}
        for name in node["state"].keys() - outdated:
            vars(part)[name] = _decode(node["state"][name], archive, version)
        if outdated:
            part._rebuild()
        return part
    if "pipeline" in node:
        from sklearn.pipeline import Pipeline

        return Pipeline(_decode(node["pipeline"], archive, version))

    import skops.io

    data = archive.read(node["scikit-learn"])
    unknown, refused = _untrusted(data)
    if refused:
        raise ValueError(f"loading {', '.join(refused)} could run code")
    return skops.io.loads(data, trusted=unknown)


def save_model(model: Any, path: Any, *, overwrite: bool = False) -> None:
    """Save an estimator, an encoder, or a scikit-learn ``Pipeline`` of them, to a path or a URL."""
    with output_file(path, overwrite) as file, zipfile.ZipFile(file, "w") as archive:
        index = {"scalemil_model": FORMAT_VERSION, "model": _encode(model, archive)}
        archive.writestr(_INDEX, json.dumps(index))


def load_model(path: Any) -> Any:
    """Load what `save_model` saved. No code from the file is run."""
    try:
        with locate(path).open() as file, zipfile.ZipFile(file) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["scalemil_model"] > FORMAT_VERSION:
                raise StoreError(
                    f"{path} has model format {index['scalemil_model']}, and this scalemil reads up to "
                    f"{FORMAT_VERSION}. Upgrade scalemil."
                )
            return _decode(index["model"], archive, index["scalemil_model"])
    except ScalemilError:
        raise
    except FileNotFoundError:
        raise StoreError(f"There is no model file {path}. Make one with `scalemil train`.") from None
    except (
        zipfile.BadZipFile,
        OSError,
        KeyError,
        ValueError,
        TypeError,
        AttributeError,
        ImportError,
    ) as error:
        raise StoreError(f"{path} is not a scalemil model file, or is damaged ({error}).") from None
