"""Metrics of numbers: one a row, or several."""

from xutils._engine import parameters_of, parse_metric_name, parse_metric_options, registered
from xutils.cli._job import created
from xutils.cli._readings.columns import in_order_of
from xutils.cli._readings.doubts import refuse_item_ids
from xutils.cli._readings.reading import Reading, Sides
from xutils.metrics import ByQuery

_OF_A_COLUMN = ("mean", "sum", "min", "max", "std", "quantile")
OF_ONE_SIDE = (*_OF_A_COLUMN, "fleiss_kappa", "inception_score")
OF_PAIRS = (
    *("mae", "mse", "rmse", "mape", "smape", "weighted_mape", "msle", "log_cosh"),
    *("minkowski_distance", "tweedie_deviance", "r2", "explained_variance", "normalized_rmse"),
    *("pearson", "spearman", "kendall", "concordance", "cosine_similarity"),
    *("crps", "kl_divergence", "js_divergence", "frechet_distance", "kernel_distance"),
)
_OF_VECTORS = ("cosine_similarity", "kl_divergence", "js_divergence", "fleiss_kappa")


def reading(text: str, sides: Sides) -> Reading:
    name, stated, pred = parse_metric_name(text), parse_metric_options(text), sides.preds[0]
    if name in _OF_VECTORS and pred.width is None:
        raise ValueError(f"{name} takes several numbers a row: name several columns, as in 'p_*'")
    sizes = dict.fromkeys(("num_classes", "num_features"), pred.width)
    metric = created(text, sizes | ({} if stated.get("pooled") else {"num_outputs": pred.width}))
    if name in OF_ONE_SIDE:
        for side in sides.preds if name in _OF_A_COLUMN else ():
            side.need_one_value(name)
        first = "pred" if name == "inception_score" else "values"
        return Reading(metric, [side.numbers for side in sides.preds], {}, first)
    target = sides.target(name)
    preds = [side.numbers if name == "crps" else in_order_of(target, side) for side in sides.preds]
    is_ranking = "ties" in parameters_of(registered()[name])
    for side in sides.preds if is_ranking else ():
        refuse_item_ids(name, side, target)
    if is_ranking and pred.width is None:
        if sides.unit is None:
            raise ValueError(
                f"{name} ranks each query's candidates: if a row is a candidate, name the column "
                "of its query by --unit"
            )
        return Reading(
            ByQuery(metric), preds, {"target": target.numbers, "query": sides.unit.texts}
        )
    lists_columns = stated.get("average", "") is None and len(target.cells.names) > 1
    axis, listed = (-1, target.cells.names) if lists_columns else (None, ())
    return Reading(metric, preds, {"target": target.numbers}, named_axis=axis, listed=listed)
