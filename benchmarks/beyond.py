"""Label sets, clustering, unlabelled bags, active learning and counting. See docs/beyond.md.

python -m benchmarks.beyond [PART ...] --data FOLDER
"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, label_ranking_average_precision_score
from sklearn.model_selection import KFold

import scalemil as sm
from benchmarks.harness import WORKLOADS, Targets, arguments, timed

SEEDS = range(10)
POOL, TEST, LABELLED = 2000, 2000, 100
BATCH = 10


def held_out_folds(bags: sm.Bags) -> Any:
    return KFold(10, shuffle=True, random_state=0).split(np.arange(len(bags)))


def ranking_precision(args: Namespace, targets: Targets, name: str, floor: float | None) -> None:
    bags = sm.open_bags(args.data / "multilabel" / f"{name}.arff").load()
    precisions = [
        label_ranking_average_precision_score(
            bags.labels[test], sm.MIMLSVM().fit(bags[train]).decision_function(bags[test])
        )
        for train, test in held_out_folds(bags)
    ]
    what, detail = f"{name}, MIMLSVM, average precision", f"± {np.std(precisions):.3f} over folds"
    if floor:
        targets.at_least(what, np.mean(precisions), floor, detail)
    else:
        targets.report(what, np.mean(precisions), detail)


def scene(args: Namespace, targets: Targets) -> None:
    ranking_precision(args, targets, "scene", 0.81)


def birds(args: Namespace, targets: Targets) -> None:
    ranking_precision(args, targets, "birds", None)


def hja(args: Namespace, targets: Targets) -> None:
    """Each syllable of a held-out recording gets the species for which it scores highest."""
    kinds = ("features", "bag_labels", "instance_labels")
    features, labels, species = (args.data / "instance_labels" / f"hja_birdsong_{kind}.txt" for kind in kinds)
    bags = sm.open_bags(features, labels=labels, instance_labels=species).load()
    for title, model in {"MISVM": sm.MISVM(), "mi-SVM": sm.MISVM(variant="mi"), "MIFV": sm.MIFV()}.items():
        alone, given = [], []
        for train, test in held_out_folds(bags):
            fitted, some = clone(model).fit(bags[train]), bags[test]
            scores = [np.concatenate(fitted.instance_scores(some, name)) for name in fitted.classes_]
            allowed = np.where(np.repeat(some.labels, some.sizes, axis=0).T > 0, scores, -np.inf)
            truth, names = some.instance_column("instance_label").ravel(), fitted.classes_.astype(int)
            alone.extend((names[np.argmax(scores, axis=0)] == truth)[truth > 0])
            given.extend((names[allowed.argmax(axis=0)] == truth)[truth > 0])
        detail = f"{np.mean(given):.3f} given the recording's species; {len(alone):,} syllables"
        targets.report(f"HJA, {title}, species accuracy of instances", np.mean(alone), detail)


def labels(args: Namespace, targets: Targets) -> None:
    n_bags, size, width, _, n_components = WORKLOADS["many"]
    n_bags = round(n_bags * args.scale)
    made, path = (
        sm.make_multilabel_bags(n_bags, size, width, n_labels=100),
        args.scratch / f"labels-{n_bags}.zarr",
    )
    bags = sm.open_bags(path) if path.exists() else made.to_zarr(path)
    train, test = bags[: n_bags - 2000], bags[n_bags - 2000 :]
    sm.MIFV(n_components).fit(train[:2000], train.labels[:2000, 0])
    one, single = timed(lambda: sm.MIFV(n_components).fit(train, train.labels[:, 0]))
    hundred, model = timed(lambda: sm.MIFV(n_components).fit(train))
    passes = f"{model.learners_[0].passes} and {single.learners_[0].passes} solver passes"
    detail = f"{hundred:.1f} s and {one:.1f} s; {passes}"
    targets.at_most(f"{n_bags:,} bags, time for 100 labels over one", hundred / one, 5, detail)
    precision = label_ranking_average_precision_score(test.labels, model.decision_function(test))
    targets.report("  its average precision", precision)


def clustering(args: Namespace, targets: Targets) -> None:
    """Half of a bag, or a fifth, comes from its group's cluster. The rest is background that all share."""
    n_bags, n_groups = round(100_000 * args.scale), 8
    for rate in (0.5, 0.2):
        made = sm.make_bags(n_bags * 6 // 5, n_classes=n_groups + 1, witness_rate=rate, separation=5, noise=0)
        bags = made[made.labels > 0][:n_bags].load()
        models = {"BAMIC": sm.BAMIC(), "M3IC": sm.M3IC(), "BAMIC, one medoid": sm.BAMIC(n_medoids=1)}
        for title, model in models.items():
            model.set_params(n_clusters=n_groups).fit(bags[:100])
            seconds, found = timed(partial(model.fit_predict, bags))
            what = f"{len(bags):,} bags, {rate:.0%} planted, {title}, ARI"
            if "," in title:
                targets.report(what, adjusted_rand_score(bags.labels, found), f"{seconds:.1f} s")
            else:
                targets.at_least(what, adjusted_rand_score(bags.labels, found), 0.9, f"{seconds:.1f} s")
        del bags


def compare(
    targets: Targets, what: str, trial: Callable[[sm.Bags, sm.Bags, int], tuple[float, float]]
) -> None:
    """From a pool, test bags and a seed, `trial` gives two accuracies. The first should be higher."""
    made = (sm.make_bags(POOL + TEST, random_state=seed) for seed in SEEDS)
    pairs = np.array([trial(bags[:POOL].load(), bags[POOL:].load(), seed) for seed, bags in enumerate(made)])
    gains = pairs[:, 0] - pairs[:, 1]
    doubt = 2 * gains.std(ddof=1) / len(gains) ** 0.5
    detail = "{:.3f} against {:.3f}; ahead in {} of {}".format(
        *pairs.mean(axis=0), sum(gains > 0), len(gains)
    )
    # The floor is two standard errors, so that a gain by luck does not pass.
    targets.at_least(what, gains.mean(), max(round(doubt, 4), 1e-4), detail)


def semi(args: Namespace, targets: Targets) -> None:
    learners = {
        "MISSL over MIFV": (sm.MISSL(), sm.MIFV()),
        "MISSL over MISVM": (sm.MISSL(sm.MISVM()), sm.MISVM()),
        "MissSVM": (sm.MissSVM(), sm.MissSVM()),
    }
    for title, models in learners.items():

        def trial(pool: sm.Bags, test: sm.Bags, seed: int, models: Any = models) -> tuple[float, float]:
            partly = np.where(np.arange(POOL) < LABELLED, pool.labels, np.nan)
            return models[0].fit(pool, partly).score(test), models[1].fit(pool[:LABELLED]).score(test)

        compare(targets, f"5% labelled, {title}, gain in accuracy", trial)


def query_bags(pool: sm.Bags, test: sm.Bags, seed: int) -> tuple[float, float]:
    """Both end with 5% of the pool labelled. The pool is in random order."""
    y = np.where(np.arange(POOL) < 4 * BATCH, pool.labels, np.nan)
    while (known := ~np.isnan(y)).sum() < LABELLED:
        asked = sm.rank_bags(sm.MISVM().fit(pool[known]), pool, y, n=BATCH).bags
        y[asked] = pool.labels[asked]
    return sm.MISVM().fit(pool[known]).score(test), sm.MISVM().fit(pool[:LABELLED]).score(test)


def query_instances(pool: sm.Bags, test: sm.Bags, seed: int) -> tuple[float, float]:
    """Both start with 5% of the pool labelled, and are told about 100 instances of its positive bags."""
    bags = pool[:LABELLED]
    truth, starts = bags.instance_column("witness"), np.cumsum(bags.sizes) - bags.sizes

    def answers(rows: Any) -> list[np.ndarray]:
        return np.split(np.where(np.isin(np.arange(len(truth)), rows), truth, -1), starts[1:])

    asked: list[int] = []
    while len(asked) < 100:
        model = sm.MISVM().fit(bags, instance_labels=answers(asked))
        found = sm.rank_instances(model, bags, n=2 * BATCH, instance_labels=answers(asked))
        asked.extend(starts[found.bags] + found.instances)
    inside = np.flatnonzero(np.repeat(bags.labels, bags.sizes))
    drawn = np.random.default_rng(seed).choice(inside, len(asked), replace=False)
    active, random = (
        sm.MISVM().fit(bags, instance_labels=answers(rows)).score(test) for rows in (asked, drawn)
    )
    return active, random


def active(args: Namespace, targets: Targets) -> None:
    compare(targets, "Bag queries against random ones, gain in accuracy", query_bags)
    compare(targets, "Instance queries against random ones, gain in accuracy", query_instances)


def counting(args: Namespace, targets: Targets) -> None:
    problems = {kind: sm.make_concept_bags(4000, kind=kind) for kind in ("count", "threshold", "presence")}
    for kind, bags in (problems | {"attraction and repulsion": sm.make_attraction_bags(4000)}).items():
        models = (sm.TwoLevelClassifier(), sm.MISVM(), sm.MISVM(kernel="rbf"), sm.MIFV())
        ours, *others = (model.fit(bags[:2000]).score(bags[2000:]) for model in models)
        detail = "MISVM {:.3f}, with RBF {:.3f}; MIFV {:.3f}".format(*others)
        targets.at_least(f"{kind}, TwoLevelClassifier, accuracy", ours, 0.95, detail)


def main() -> None:
    parts = {part.__name__: part for part in (scene, birds, hja, labels, clustering, semi, active, counting)}
    args, targets = arguments(__doc__, list(parts)), Targets()
    for name in args.parts:
        if name in ("scene", "birds", "hja") and args.data is None:
            print(f"{name} is skipped: it needs --data")
        else:
            parts[name](args, targets)
    targets.finish()


if __name__ == "__main__":
    main()
