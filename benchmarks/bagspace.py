"""Bag distances, neighbour search, Citation-kNN, the set and graph kernels, and MILES."""

import subprocess
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_predict, cross_val_score

import scalemil as sm
from benchmarks import harness

# name: the model, and the published mean accuracy over the classic sets
MODELS = {
    "Citation-kNN": (sm.CitationKNN(), 78.7),
    "MI-Kernel": (sm.MIKernel(), 81.2),
    "miGraph": (sm.MIGraph(), 82.7),
    "MIGraph": (sm.MIGraph("MIGraph"), 81.6),
    "MILES": (sm.MILES(), 79.3),
}
LOOPS = {
    "min": lambda between: between.min(),
    "chamfer": lambda between: between.min(axis=0).mean() + between.min(axis=1).mean(),
    "max": lambda between: max(between.min(axis=0).max(), between.min(axis=1).max()),
}
# metric: the least recall, and the least speed against the exact search
SEARCHES = {"min": (0.98, 20), "chamfer": (0.95, 10), "max": (0.95, 10)}
TRAIN = """
import sys, scalemil as sm
sm.config(memory="4GB")
sm.save_model(sm.CitationKNN().fit(sm.open_bags(sys.argv[1])), sys.argv[2], overwrite=True)
"""


def cdist_loop(a: list[np.ndarray], b: list[np.ndarray], metric: str) -> np.ndarray:
    return np.array([[LOOPS[metric](cdist(x, z)) for z in b] for x in a])


def distances(args: Any, targets: harness.Targets) -> None:
    """One core each, since the loop can use no more."""
    bags = harness.held_out("many", 2000)
    few, far = list(bags[:150]), [bag + np.float32(1000) for bag in bags[:60]]
    for metric in LOOPS:
        theirs, _ = harness.timed(lambda m=metric: cdist_loop(few, few, m), 2)
        with sm.config(workers=1):
            ours, _ = harness.timed(lambda m=metric: sm.pairwise_bag_distances(bags[:500], bags[500:], m), 3)
        rate, their_rate = 500 * 1500 / ours, len(few) ** 2 / theirs
        detail = f"{rate:,.0f} pairs/s against {their_rate:,.0f}"
        targets.at_least(f"{metric}: times faster than a cdist loop", rate / their_rate, 15, detail)
        error = np.abs(
            sm.pairwise_bag_distances(far[:30], far[30:], metric) / cdist_loop(far[:30], far[30:], metric) - 1
        )
        targets.at_most(f"{metric}: relative error at offset 1,000", error.max(), 1e-6)


def search(args: Any, targets: harness.Targets) -> None:
    bags, queries = sm.make_bags(int(50_000 * args.scale)).load(), harness.held_out("many", 2048)
    for metric, (floor, speed) in SEARCHES.items():
        exact = sm.BagNeighbors(metric=metric, method="exact").fit(bags)
        fitting, index = harness.timed(
            lambda m=metric, r=floor: sm.BagNeighbors(metric=m, recall=r).fit(bags)
        )
        slow, (_, truth) = harness.timed(lambda e=exact: e.kneighbors(queries[:1024]))
        fast, (_, found) = harness.timed(lambda i=index: i.kneighbors(queries), 2)
        recall = np.mean([np.isin(wanted, got) for wanted, got in zip(truth, found, strict=False)])
        targets.at_least(
            f"{metric}: recall@10 on new queries", recall, floor, f"reported {index.recall_:.3f}"
        )
        rate, exact_rate = len(found) / fast, len(truth) / slow
        detail = f"{rate:,.0f} queries/s against {exact_rate:,.0f}; fitted in {fitting:.1f} s"
        targets.at_least(f"{metric}: times faster than the exact search", rate / exact_rate, speed, detail)


def agreement(args: Any, targets: harness.Targets) -> None:
    bags, test = (
        harness.workload("huge", args.scratch, int(12_000 * args.scale)),
        harness.held_out("huge", 3000),
    )
    for metric in ("auto", "min"):
        exact, rough = (sm.CitationKNN(metric=metric, method=m).fit(bags) for m in ("exact", "approximate"))
        truth = exact.predict(test)
        detail = (
            f"{rough.metric_}, {rough.n_references_} references; accuracy {np.mean(truth == test.labels):.3f}"
        )
        share = np.mean(rough.predict(test) == truth)
        targets.at_least(f"Citation-kNN, metric {metric}: predictions as exact", share, 0.99, detail)


def million(args: Any, targets: harness.Targets) -> None:
    n_bags = int(1_000_000 * args.scale)
    harness.workload("huge", args.scratch, n_bags)
    path, test = args.scratch / "citation.smil", harness.held_out("huge", 2000)
    seconds, peak = harness.run_measured("-c", TRAIN, args.scratch / f"huge-{n_bags}.zarr", path)
    targets.at_most(f"Citation-kNN on {n_bags:,} bags: minutes to fit", seconds / 60, 15)
    targets.at_most(f"Citation-kNN on {n_bags:,} bags: peak GB", peak / 1e9, 4)
    model = sm.load_model(path)
    search = model.neighbors_
    seconds, scores = harness.timed(lambda: model.decision_function(test))
    detail = f"{model.metric_}, {search.method_}, recall {search.recall_:.3f}"
    targets.report("  predictions a second", len(test) / seconds, detail)
    targets.report("  AUC", roc_auc_score(test.labels, scores))
    targets.report("  recall of the search for radii", search.radii_recall_)


def linear(args: Any, targets: harness.Targets) -> None:
    bags, test = (
        harness.workload("many", args.scratch, int(200_000 * args.scale)),
        harness.held_out("many", 4000),
    )
    ways = {
        "MI-Kernel": {"method": "approximate"},
        "miGraph": {"method": "approximate"},
        "MILES": {},
    }
    for name, options in ways.items():
        model = clone(MODELS[name][0])
        exact = clone(model).set_params(**{"n_concepts": "all"} if name == "MILES" else {"method": "exact"})
        rough = clone(model).set_params(**options)
        best, ours = (100 * each.fit(bags[:2000]).score(test) for each in (exact, rough))
        targets.at_most(
            f"{name}: points below exact on 2,000 bags", best - ours, 1, f"{ours:.1f} against {best:.1f}"
        )
        quarter, _ = harness.timed(lambda m=model: m.fit(bags[: len(bags) // 4]))
        whole, _ = harness.timed(lambda m=model: m.fit(bags))
        auc = roc_auc_score(test.labels, model.decision_function(test))
        detail = f"{whole:.1f} s for {len(bags):,}; AUC {auc:.3f}"
        targets.at_most(f"{name}: time for four times the bags", whole / quarter, 4.8, detail)


def weka(args: Any, targets: harness.Targets) -> None:
    whole, path = sm.open_bags(args.data / "classic" / "elephant.mat").load(), args.scratch / "elephant.arff"
    # Weka's CitationKNN learns nothing if a feature is constant in a training fold.
    usual = np.median(np.concatenate(list(whole)), axis=0)
    varied = sum((bag != usual).any(axis=0) for bag in whole) > 4
    trimmed = sm.Bags.from_arrays([bag[:, varied] for bag in whole], whole.labels)
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    for name, peer, bags in (
        ("Citation-kNN", "CitationKNN -R 2 -C 4", trimmed),
        ("MI-Kernel", "MISMO", whole),
        ("MI-Kernel", "MISMO", trimmed),
    ):
        sm.write_arff(bags, path, overwrite=True)
        ours, scores = harness.timed(
            partial(cross_val_score, MODELS[name][0], bags, bags.labels, cv=folds), 3
        )
        command = ["java", "-cp", harness.WEKA, *f"weka.classifiers.mi.{peer} -x 10 -o -v -t".split(), path]
        theirs, printed = harness.timed(lambda c=command: subprocess.check_output(c, text=True))
        accuracy = printed.split("Correctly Classified Instances")[1].split()[1]
        what = f"{name}: Elephant, {bags.n_features} features, times faster than Weka"
        detail = f"{ours:.2f} s, {100 * scores.mean():.1f}%; Weka {theirs:.1f} s, {accuracy}%"
        if peer == "MISMO" and bags is trimmed:
            targets.report(what, theirs / ours, detail)
        else:
            targets.at_least(what, theirs / ours, 10, detail)


def classic(args: Any, targets: harness.Targets) -> None:
    for name, (model, published) in MODELS.items():
        each = harness.classic_accuracy(model, args.data, repeats=max(1, round(5 * args.scale)))
        detail = " ".join(f"{accuracy:.1f}" for accuracy in each)
        targets.at_least(f"{name}: mean accuracy on the classic sets", np.mean(each), published - 1.5, detail)


def regression(args: Any, targets: harness.Targets) -> None:
    bags = sm.open_bags(args.data / "regression" / "LJ-160.166.1").load()
    for name, (model, _) in MODELS.items():
        predicted = cross_val_predict(
            clone(model).set_params(task="regression"), bags, bags.labels, cv=LeaveOneOut()
        )
        what, error = (
            f"{name}: leave-one-out squared error on LJ-160.166.1",
            np.mean((predicted - bags.labels) ** 2),
        )
        if isinstance(model, sm.MIKernel | sm.MIGraph):
            targets.at_most(what, error, 0.008)
        else:
            targets.report(what, error)


def main() -> None:
    parts = {
        part.__name__: part
        for part in (distances, search, agreement, million, linear, weka, classic, regression)
    }
    args, targets = harness.arguments(__doc__, list(parts)), harness.Targets()
    for name in args.parts:
        if args.data or name not in ("weka", "classic", "regression"):
            parts[name](args, targets)
        else:
            print(f"Skipped {name}: it needs --data.")
    targets.finish()


if __name__ == "__main__":
    main()
