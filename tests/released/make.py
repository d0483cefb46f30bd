"""Run ``python -m tests.released.make FOLDER`` once for each new format version. Never rewrite a folder."""

import json
import sys
from pathlib import Path

import numpy as np

import scalemil as sm
from scalemil.base.registry import MODELS, find
from tests.planted import planted


def outputs(model, bags):
    scores = model.predict(bags) if model.task == "regression" else model.decision_function(bags)
    return np.ravel(scores).tolist()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    arrays, y = planted(24, size=4, d=3)
    ids, labels = [f"{at:03}" for at in range(24)], np.array(["no", "yes"])[y]
    bags = sm.Bags.from_arrays(arrays, labels, ids, np.arange(24) // 2).to_zarr(folder / "store")
    expected = {
        "total": float(np.concatenate(arrays).sum(dtype=float)),
        "sizes": bags.sizes.tolist(),
        "models": {},
    }
    for name in MODELS:
        model = find(name)()
        model.fit(bags, y + 0.5 if model.task == "regression" else None)
        sm.save_model(model, folder / f"{name}.smil")
        expected["models"][name] = outputs(model, bags[:6])
    (folder / "expected.json").write_text(json.dumps(expected))
