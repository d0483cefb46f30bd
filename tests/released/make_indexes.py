"""Models that hold a neighbour index, which needs more bags than the store has.

Run ``python -m tests.released.make_indexes FOLDER`` once for each format. Never rewrite a folder.
"""

import sys
from pathlib import Path

import numpy as np

import scalemil as sm
from tests.planted import planted


def outputs(model):
    return model.predict_proba(planted(20, size=3, d=3, seed=1)[0])


if __name__ == "__main__":
    folder, (bags, y), expected = Path(sys.argv[1], "indexes"), planted(120, size=3, d=3), {}
    folder.mkdir(parents=True)
    for metric in ("min", "max", "chamfer"):
        model = sm.CitationKNN(2, 4, metric=metric, method="approximate", recall=1).fit(bags, y)
        sm.save_model(model, folder / f"{metric}.smil")
        expected[metric] = outputs(model)
    np.savez(folder / "expected.npz", **expected)
