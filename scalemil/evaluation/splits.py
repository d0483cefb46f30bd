"""Which bags train and which are tested: drawn folds or the user's own, never with a group on both sides."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from scalemil.bags.collection import Bags
from scalemil.bags.columns import as_column, is_missing
from scalemil.base.parameters import check_count
from scalemil.base.targets import Supervision, factorize
from scalemil.errors import InputError
from scalemil.meta.folds import deal

_USUAL_FOLDS = 10


@dataclass(frozen=True)
class Split:
    """No bag is tested twice in one `repeat`."""

    repeat: int
    fold: int
    test: np.ndarray
    #: None stands for all bags that are not tested, which saves holding their positions for every fold.
    given_train: np.ndarray | None = None

    def train(self, n_bags: int) -> np.ndarray:
        return np.delete(np.arange(n_bags), self.test) if self.given_train is None else self.given_train


def make_splits(
    bags: Bags, supervision: Supervision, groups: np.ndarray, folds: Any, repeats: int, seed: int
) -> list[Split]:
    check_count("repeats", repeats)
    if (
        folds is None
        or isinstance(folds, str)
        or not (hasattr(folds, "split") or isinstance(folds, Iterable))
    ):
        splits = _drawn(supervision, groups, folds, repeats, seed)
    elif repeats > 1:
        raise InputError(
            "repeats is for folds that are drawn at random. Leave it out when you give the folds."
        )
    else:
        given = folds.split(groups, bags.labels, bags.groups) if hasattr(folds, "split") else folds
        given = given if isinstance(given, np.ndarray) else list(given)
        paired = len(given) and isinstance(given[0], tuple | list)
        splits = _from_pairs(given, len(bags)) if paired else _from_column(given, bags)
        for split in splits:
            _check_apart(split, bags, groups)
    if supervision.task.kind == "classification":
        for split in splits:
            _check_learnable(split, supervision)
    return splits


def _drawn(supervision: Supervision, groups: np.ndarray, folds: Any, repeats: int, seed: int) -> list[Split]:
    check_count("folds", folds, least=2, also=[None])
    n_groups = int(groups.max()) + 1
    unit = "bags" if n_groups == len(groups) else "groups"
    if n_groups < 2:
        raise InputError(f"Cross-validation needs at least two {unit}. Give a separate test set (--test).")
    if isinstance(folds, Integral) and n_groups < int(folds):
        raise InputError(f"There are {n_groups} {unit}, too few for {folds} folds. Use at most that many.")
    n_folds = folds or min(_USUAL_FOLDS, n_groups)
    dealt = [deal(supervision, groups, n_folds, [seed, repeat]) for repeat in range(repeats)]
    return [
        Split(repeat, fold, np.flatnonzero(numbers == fold))
        for repeat, numbers in enumerate(dealt)
        for fold in range(n_folds)
    ]


def _from_column(values: Any, bags: Bags) -> list[Split]:
    column = as_column(values, len(bags), "folds")
    if column.ndim != 1:
        raise InputError("folds must be a number, a fold for each bag, or a list of (train, test) pairs.")
    if (missing := is_missing(column)).any():
        raise InputError(f"Bag {bags.name_of(int(missing.argmax()))} has no fold. Give every bag one.")
    names, numbers = factorize(column)
    if len(names) < 2:
        raise InputError("Every bag is in the same fold. Give at least two folds.")
    return [Split(0, fold, np.flatnonzero(numbers == fold)) for fold in range(len(names))]


def _from_pairs(pairs: Any, n_bags: int) -> list[Split]:
    """A new repeat begins whenever a bag comes up for testing again."""
    splits, tested, repeat, fold = [], np.zeros(n_bags, bool), 0, 0
    for pair in pairs:
        try:
            train, test = (np.unique(np.arange(n_bags)[np.asarray(side)]) for side in pair)
        except (IndexError, ValueError) as error:
            raise InputError(f"Each of folds must be a (train, test) pair of positions ({error}).") from None
        if not (len(train) and len(test)):
            raise InputError("Each of folds needs bags to train on and bags to test.")
        if tested[test].any():
            tested[:], repeat, fold = False, repeat + 1, 0
        splits.append(Split(repeat, fold, test, train))
        tested[test], fold = True, fold + 1
    return splits


def _check_apart(split: Split, bags: Bags, groups: np.ndarray) -> None:
    both = split.test[np.isin(groups[split.test], groups[split.train(len(bags))])]
    if len(both):
        who = f"Bag {bags.name_of(int(both[0]))}"
        who = who if bags.groups is None else f"Group {bags.groups[both[:1]].tolist()[0]!r}"
        raise InputError(
            f"{who} is both trained on and tested in fold {split.fold}, which would flatter every model. "
            "Keep it on one side."
        )


def _check_learnable(split: Split, supervision: Supervision) -> None:
    codes = supervision.targets[split.train(len(supervision.targets))]
    if (codes == codes[0]).all():
        task: Any = supervision.task
        raise InputError(
            f"Without fold {split.fold}, every bag has the label {task.names.tolist()[codes[0]]!r}. "
            "Cross-validation needs two classes that each occur in at least two groups or bags."
        )


def read_folds(path: str, bags: Bags) -> np.ndarray:
    """The fold of each of `bags`, from a CSV file with the columns ``bag`` and ``fold``."""
    import pyarrow as pa
    import pyarrow.csv

    columns = {"bag": pa.string(), "fold": pa.string()}
    options = pyarrow.csv.ConvertOptions(column_types=columns, include_columns=list(columns))
    try:
        table = pyarrow.csv.read_csv(path, convert_options=options).to_pydict()
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"--folds takes a number, or a CSV file with the columns bag and fold, not {path} ({error})."
        ) from None
    fold_of: dict[str, str] = {}
    for bag, fold in zip(table["bag"], table["fold"], strict=True):
        if fold_of.setdefault(bag, fold) != fold:
            raise InputError(f"{path} puts bag {bag!r} in two folds. Give every bag one.")
    return np.array([fold_of.get(bag) or None for bag in bags.ids.tolist()], object)
