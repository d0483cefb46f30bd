"""Estimators by their command-line names. A class is imported only when it is asked for."""

from importlib import import_module
from typing import Any

from scalemil.errors import InputError

CLASSIFIERS = {
    "mifv": "MIFV",
    "mivlad": "MIVLAD",
    "cce": "CCE",
    "pooling": "PoolingClassifier",
    "miles": "MILES",
    "citation-knn": "CitationKNN",
    "mi-kernel": "MIKernel",
    "migraph": "MIGraph",
    "apr": "APR",
    "dd": "DiverseDensity",
    "emdd": "EMDD",
    "misvm": "MISVM",
    "rmisvm": "RMISVM",
    "multifold": "MultiFoldMIL",
    "milboost": "MILBoost",
    "migbt": "MIGBT",
    "auto": "AutoClassifier",
}
# With the learners for other settings: label sets, counts, numbers and unlabelled bags.
MODELS = CLASSIFIERS | {
    "mimlsvm": "MIMLSVM",
    "two-level": "TwoLevelClassifier",
    "primary": "PrimaryInstanceRegressor",
    "missl": "MISSL",
    "misssvm": "MissSVM",
}
ENCODERS = {
    "fisher": "FisherEncoder",
    "vlad": "VLADEncoder",
    "cce": "OccupancyEncoder",
    "pooling": "PoolingEncoder",
    "miles": "MILESEncoder",
    "bartmip": "BARTMIPEncoder",
    "counts": "CountEncoder",
}


def find(name: str, among: dict[str, str] = MODELS) -> Any:
    if name.lower() not in among:
        kind = "model" if among is MODELS else "encoder"
        raise InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(among)}.")
    return getattr(import_module("scalemil"), among[name.lower()])


def list_models() -> dict[str, Any]:
    """Every general classifier, by its ``--model`` name."""
    return {name: find(name) for name in CLASSIFIERS}
