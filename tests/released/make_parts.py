"""Encoders, clusterers, and the settings that give a model other parts than its defaults do.

Run ``python -m tests.released.make_parts FOLDER`` once, after `make`. Never rewrite a folder.
"""

import sys
from pathlib import Path

import numpy as np

import scalemil as sm
from scalemil.base.registry import ENCODERS, find
from scalemil.meta.statistics import PooledKernel, PooledTrees


def outputs(model, bags):
    if isinstance(model, sm.BagNeighbors):
        return model.kneighbors(bags, n_neighbors=3)[0]
    if hasattr(model, "transform"):
        return np.asarray(model.transform(bags))
    if getattr(model, "task", None) == "classification":
        return model.decision_function(bags)
    return model.predict(bags)


def fitted_models(bags):
    two = (bags.labels == "yes").astype(int)
    three, sets = two + 2 * (np.arange(len(bags)) % 4 == 0), np.c_[two, np.arange(len(bags)) % 3 == 0]
    models = {f"{name}-encoder": (find(name, ENCODERS)(), two) for name in ENCODERS}
    models |= {
        "mmdl-encoder": (sm.vision.MMDLEncoder(), two),
        "bamic": (sm.BAMIC(2), None),
        "m3ic": (sm.M3IC(2), None),
        "mifv-pca-three-classes": (sm.MIFV(2, pca=2), three),
        "mivlad-regression": (sm.MIVLAD(2, task="regression"), two + 0.5),
        "mimlsvm-label-sets": (sm.MIMLSVM(), sets),
        "misvm-rbf": (sm.MISVM(kernel="rbf", n_landmarks=16), two),
        "milboost-three-classes": (sm.MILBoost(10), three),
        "mi-kernel-approximate": (sm.MIKernel(method="approximate", n_components=16), two),
        "migraph-edges": (sm.MIGraph("MIGraph"), two),
        "neighbors": (sm.BagNeighbors(metric="chamfer"), None),
        "pooled-trees": (PooledTrees(), two),
        "pooled-kernel": (PooledKernel(), two),
    }
    return {name: model.fit(bags, y) for name, (model, y) in models.items()}


if __name__ == "__main__":
    bags, folder = sm.open_bags(Path(sys.argv[1], "store")), Path(sys.argv[1], "parts")
    models = fitted_models(bags)
    folder.mkdir()
    for name, model in models.items():
        sm.save_model(model, folder / f"{name}.smil")
    np.savez(folder / "expected.npz", **{name: outputs(model, bags[:6]) for name, model in models.items()})
