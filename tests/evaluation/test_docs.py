import re
import shlex
from pathlib import Path

import matplotlib
import numpy as np
import pyarrow.parquet

import scalemil as sm
from scalemil.base.registry import MODELS

DOCS = Path(__file__).parents[2] / "docs"


def test_the_tutorial_runs_and_finds_the_tumours(cli, tmp_path):
    matplotlib.use("agg")
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.S):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                cli(*shlex.split(line)[1:])
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "There is signal." in report and "Heat map of slide_" in report
    assert pyarrow.parquet.read_metadata("tiles.parquet").num_rows == names["bags"].n_instances
    along_tumour = names["slide"][0] @ names["tumour"]
    assert names["scores"].argmax() in np.argsort(along_tumour)[-9:]


def test_the_api_reference_lists_every_public_name():
    listed = re.findall(r"^- \*\*`(\w+)`", (DOCS / "api.md").read_text("utf-8"), re.M)
    assert not set(sm.__all__) - set(listed), "run python docs/write_api.py"


def test_the_page_on_choosing_covers_every_model():
    methods = (DOCS / "choosing.md").read_text("utf-8").split("## The methods")[1].split("\n## ")[0]
    assert [name for name in MODELS if f"`{name}`" not in methods] == ["auto"]
