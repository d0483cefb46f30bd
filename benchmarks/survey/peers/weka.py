"""Weka's classifiers, timed without the start of Java or the reading of a file. Needs weka and a JDK."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import WEKA
from benchmarks.survey.subject import Case


def prepare(classifier: str, case: Case) -> Callable[[], np.ndarray]:
    """`classifier` is a name with its options. The survey ends Java when the row ends."""
    data, classes = case.data, case.data.folder.parent
    if not (classes / "Fit.class").exists():
        source = Path(__file__).with_name("Fit.java")
        subprocess.run(["javac", "-cp", WEKA, "-d", classes, source], check=True, capture_output=True)
    with (path := case.out(".bin")).open("wb") as file:
        file.write(np.int32([data.n_bags, data.n_train, data.shape.features, data.shape.classes]))
        for bag, label in zip(data.arrays, data.labels, strict=True):
            file.writelines([np.int32([len(bag), label]), bag])
    name, *options = classifier.split()
    command = ["java", "-cp", f"{WEKA}{os.pathsep}{classes}", "Fit", path, f"weka.classifiers.mi.{name}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": case.out(".log").open("w+")}
    java = subprocess.Popen([*command, *options], text=True, **pipes)

    def answer() -> str:
        if not (line := java.stdout.readline()):
            pipes["stderr"].seek(0)
            raise RuntimeError(pipes["stderr"].readline())
        return line

    def fit_and_predict() -> np.ndarray:
        print(file=java.stdin, flush=True)
        return np.array(answer().split(), int)

    answer()
    return fit_and_predict
