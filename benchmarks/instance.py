"""Instance-space learners: accuracy, witnesses found, and speed beside Weka and MIFV."""

import subprocess
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_score

import scalemil as sm
from benchmarks import harness

# Each model with its published accuracy on the five classic sets; Diverse Density has it for Musk alone.
MODELS: dict[str, tuple[Any, list[float]]] = {
    "apr": (sm.APR(), [92.4, 89.2, 75.1, 53.2, 55.8]),
    "dd": (sm.DiverseDensity(), [88.9, 82.5]),
    "emdd": (sm.EMDD(), [84.8, 84.9, 78.3, 56.1, 72.1]),
    "MI-SVM": (sm.MISVM(), [77.9, 84.3, 81.4, 57.8, 84.0]),
    "mi-SVM": (sm.MISVM(variant="mi"), [87.4, 83.6, 82.2, 58.2, 78.4]),
    "rmisvm": (sm.RMISVM(), [80.8, 82.4, 87.8, 63.6, 87.9]),
    "milboost": (sm.MILBoost(), [69.8, 76.4, 79.5, 63.0, 78.5]),
    "multifold": (sm.MultiFoldMIL(), []),
    "migbt": (sm.MIGBT(), []),
}
REPEATS = 2
FALSE_ALARMS = (0.002, 0.01, 0.05, 0.2)


def accuracy(args: Any, targets: harness.Targets) -> None:
    for name, (model, published) in MODELS.items():
        ours = harness.classic_accuracy(model, args.data, max(1, round(REPEATS * args.scale)))
        detail = " ".join(f"{value:.1f}" for value in ours)
        if published:
            floor = round(np.mean(published) - 2, 1)
            targets.at_least(
                f"{name}: mean of {len(published)} sets", np.mean(ours[: len(published)]), floor, detail
            )
        else:
            targets.report(f"{name}: mean of 5 sets", np.mean(ours), detail)
        for musk in range(2 * (name == "apr")):
            targets.at_least(f"apr: Musk{musk + 1}", ours[musk], round(published[musk] - 4, 1))


def weka(args: Any, targets: harness.Targets) -> None:
    bags, path = sm.open_bags(args.data / "classic" / "elephant.mat").load(), args.scratch / "elephant.arff"
    sm.write_arff(bags, path, overwrite=True)
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    for name, peer in (("MI-SVM", "MISVM"), ("dd", "MIDD"), ("emdd", "MIEMDD")):
        model = MODELS[name][0].fit(bags)
        seconds, scores = harness.timed(partial(cross_val_score, model, bags, bags.labels, cv=folds), 2)
        command = [
            "java",
            "-cp",
            harness.WEKA,
            f"weka.classifiers.mi.{peer}",
            "-t",
            path,
            "-x",
            "10",
            "-o",
            "-v",
        ]
        # Weka is stopped once the ratio is proved.
        limit = max(12 * seconds, 20)
        try:
            theirs, done = harness.timed(
                partial(subprocess.run, command, capture_output=True, text=True, timeout=limit)
            )
        except subprocess.TimeoutExpired:
            theirs, outcome = limit, "unfinished, so the ratio is a lower bound"
        else:
            if "Correctly Classified" not in done.stdout:
                raise SystemExit(f"Weka's {peer} failed: {done.stderr}")
            outcome = done.stdout.split("Correctly Classified Instances")[1].split()[1] + "%"
        detail = f"{seconds:.2f} s, {100 * scores.mean():.1f}%; Weka {theirs:.1f} s, {outcome}"
        targets.at_least(
            f"{name}: 10-fold on Elephant, times faster than {peer}", theirs / seconds, 10, detail
        )


def judged(model: Any, test: sm.Bags) -> tuple[np.ndarray, float, float]:
    """Bag scores, their AUC, and the share of positive bags whose key instance is a witness."""
    scores, starts = model.decision_function(test), np.cumsum(test.sizes) - test.sizes
    hits = test.instance_column("witness")[starts + np.concatenate(model.key_instances(test))]
    return scores, roc_auc_score(test.labels, scores), hits[test.labels == 1].mean()


def hypercube(args: Any, targets: harness.Targets) -> None:
    train, test = sm.make_hypercube_bags(1000, random_state=0), sm.make_hypercube_bags(2000, random_state=1)
    seconds, model = harness.timed(lambda: sm.MIGBT().fit(train))
    _, auc, first = judged(model, test)
    targets.at_least("migbt: hypercube, bag AUC", auc, 0.999, f"fitted in {seconds:.1f} s")
    targets.at_least("migbt: hypercube, witness ranked first", first, 0.99)


def digits(args: Any, targets: harness.Targets) -> None:
    """The mean over three training sets. Whole ROC curves are written to the scratch folder."""
    test, grid = sm.make_noisy_digit_bags(1000, random_state=0), np.linspace(0, 1, 501)
    trains = [sm.make_noisy_digit_bags(200, random_state=seed) for seed in (1, 2, 3)]
    results, curves = [], []
    for name, model in (("one round", sm.MIGBT(1)), ("iterated", sm.MIGBT())):
        runs = [judged(model.fit(train), test) for train in trains]
        curves.append(np.mean([np.interp(grid, *roc_curve(test.labels, run[0])[:2]) for run in runs], axis=0))
        results.append(np.mean([run[1:] for run in runs], axis=0))
        found = ", ".join(f"{np.interp(rate, grid, curves[-1]):.3f} at {rate}" for rate in FALSE_ALARMS)
        targets.report(f"migbt: digits, {name}, bag AUC", results[-1][0], f"found {found} false alarms")
        targets.report(f"migbt: digits, {name}, localised", results[-1][1])
    header = "false_positive_rate,one_round,iterated"
    np.savetxt(
        args.scratch / "digits-roc.csv",
        np.column_stack([grid, *curves]),
        "%.4f",
        ",",
        header=header,
        comments="",
    )
    for what, gain in zip(("AUC", "localisation"), results[1] - results[0], strict=True):
        targets.at_least(f"migbt: digits, {what} gained by iterating", gain, 1e-4)


def rare(args: Any, targets: harness.Targets) -> None:
    bags = sm.make_rare_witness_bags(600)
    train, test = bags[:200], bags[200:]
    targets.at_least("MI-SVM: rare witnesses, bag AUC", judged(sm.MISVM().fit(train), test)[1], 0.98)
    for model in (sm.RMISVM(cv=None), sm.MultiFoldMIL(cv=None), sm.PoolingClassifier()):
        targets.report(f"{type(model).__name__}: rare witnesses, bag AUC", judged(model.fit(train), test)[1])


def hockey(args: Any, targets: harness.Targets) -> None:
    table = np.loadtxt(args.data / "instance_labels" / "rec_sport_hockey.txt", comments="%")
    pieces = np.split(table, np.flatnonzero(np.diff(table[:, 0])) + 1)
    bags = sm.Bags.from_arrays([piece[:, 4:] for piece in pieces], [int(piece[0, 1]) for piece in pieces])
    models = {name: model for name, (model, _) in MODELS.items()}
    models |= {
        name: make() for name, make in sm.list_models().items() if name not in (*models, "misvm", "auto")
    }
    best = 0
    for name, model in models.items():
        aucs = []
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(bags.labels, bags.labels):
            truth = np.concatenate([pieces[at][:, 3] for at in test])
            aucs.append(
                roc_auc_score(truth, np.concatenate(model.fit(bags[train]).instance_scores(bags[test])))
            )
        targets.report(f"{name}: rec.sport.hockey, instance AUC", np.mean(aucs))
        best = max(best, np.mean(aucs))
    targets.at_least("rec.sport.hockey: best instance AUC", best, 0.95)


def million(args: Any, targets: harness.Targets) -> None:
    n_bags, test = int(1_000_000 * args.scale), harness.held_out("many")
    harness.workload("many", args.scratch, n_bags)
    store, times = args.scratch / f"many-{n_bags}.zarr", {}
    for name in ("mifv", "misvm", "rmisvm"):
        path = args.scratch / f"instance-{name}.smil"
        options = ["--model", name, "--memory", "1.5GB", "--out", path, "--overwrite", "--quiet"]
        sized = ["--set", "n_components=16"] if name == "mifv" else []
        times[name], peak = harness.run_measured("-m", "scalemil", "train", store, *options, *sized)
        auc = roc_auc_score(test.labels, sm.load_model(path).decision_function(test))
        detail = f"{times[name]:.1f} s, AUC {auc:.4f}"
        targets.at_most(f"{name}: {n_bags:,} bags, peak GB", peak / 1e9, 1.5, detail)
        if name != "mifv":
            targets.at_most(f"{name}: time over MIFV's", times[name] / times["mifv"], 5)


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, weka, hypercube, digits, rare, hockey, million)}
    args, targets = harness.arguments(__doc__, list(parts)), harness.Targets()
    for name in args.parts:
        if args.data is None and name in ("accuracy", "weka", "hockey"):
            print(f"{name}: skipped, because it needs --data")
        else:
            parts[name](args, targets)
    targets.finish()


if __name__ == "__main__":
    main()
