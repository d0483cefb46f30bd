"""The instance labels that DATA carries, for active learning."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from scalemil.errors import InputError

if TYPE_CHECKING:
    from scalemil.bags.collection import Bags


def instance_labels_in(bags: "Bags") -> list[Any] | None:
    """The column ``instance_label`` as estimators take it, if there is one. A gap means unknown."""
    import numpy as np

    if "instance_label" not in bags.source.instance_columns:
        return None
    column = bags.instance_column("instance_label").ravel()
    if column.dtype.kind not in "biuf":
        raise InputError("Instance labels must be 1 (a witness), 0 (not one), or -1 or empty (unknown).")
    return np.split(np.nan_to_num(column, nan=-1), np.cumsum(bags.sizes)[:-1])


def add_learning_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--learn-instance-labels",
        action="store_true",
        help="also learn from the instance labels: 1 (a witness), 0 (not one), -1 or empty (unknown)",
    )


def fit_options(args: Namespace, model: Any, bags: "Bags") -> dict[str, Any]:
    """Keywords for ``model.fit``. Instance labels are often kept for testing, so they are opt-in."""
    from sklearn.utils.validation import has_fit_parameter

    if not args.learn_instance_labels:
        return {}
    if not has_fit_parameter(model, "instance_labels"):
        raise InputError(f"{args.model} cannot learn from instance labels. Use a model such as misvm.")
    if (labels := instance_labels_in(bags)) is None:
        raise InputError(f"{args.data} has no instance labels. Pass --instance-label or --instance-labels.")
    return {"instance_labels": labels}
