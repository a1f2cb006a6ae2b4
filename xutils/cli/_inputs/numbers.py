"""Inputs of metrics that take one or several numbers per row."""

from xutils._engine import parameters_of, parse_metric_name, parse_metric_options, registered
from xutils.cli._inputs.columns import match_columns
from xutils.cli._inputs.mistakes import refuse_item_ids
from xutils.cli._inputs.sides import MetricInputs, Sides
from xutils.cli._job import create_metric
from xutils.metrics import ByQuery

_AGGREGATES = ("mean", "sum", "min", "max", "std", "quantile")
UNPAIRED_METRICS = (*_AGGREGATES, "fleiss_kappa", "inception_score")
PAIRED_METRICS = (
    *("mae", "mse", "rmse", "mape", "smape", "weighted_mape", "msle", "log_cosh"),
    *("minkowski_distance", "tweedie_deviance", "r2", "explained_variance", "normalized_rmse"),
    *("pearson", "spearman", "kendall", "concordance", "cosine_similarity"),
    *("crps", "kl_divergence", "js_divergence", "frechet_distance", "kernel_distance", "prdc"),
)
_VECTOR_METRICS = ("cosine_similarity", "kl_divergence", "js_divergence", "fleiss_kappa")


def numeric_inputs(spec: str, sides: Sides) -> MetricInputs:
    name, stated, pred = parse_metric_name(spec), parse_metric_options(spec), sides.preds[0]
    if name in _VECTOR_METRICS and pred.width is None:
        raise ValueError(f"{name} takes several numbers a row: name several columns, as in 'p_*'")
    sizes = dict.fromkeys(("num_classes", "num_features"), pred.width)
    metric = create_metric(
        spec, sizes | ({} if stated.get("pooled") else {"num_outputs": pred.width})
    )
    if name in UNPAIRED_METRICS:
        for side in sides.preds if name in _AGGREGATES else ():
            side.require_one_value(name)
        first = "pred" if name == "inception_score" else "values"
        return MetricInputs(metric, [side.numbers for side in sides.preds], {}, first)
    target = sides.target(name)
    preds = [
        side.numbers if name == "crps" else match_columns(target, side) for side in sides.preds
    ]
    is_ranking = "ties" in parameters_of(registered()[name])
    for side in sides.preds if is_ranking else ():
        refuse_item_ids(name, side, target)
    if is_ranking and pred.width is None:
        if sides.unit is None:
            raise ValueError(
                f"{name} ranks each query's candidates: if a row is a candidate, name the column "
                "of its query by --unit"
            )
        others = {"target": target.numbers, "query": sides.unit.texts}
        return MetricInputs(ByQuery(metric), preds, others)
    lists_columns = stated.get("average", "") is None and len(target.cells.names) > 1
    axis, listed = (-1, target.cells.names) if lists_columns else (None, ())
    return MetricInputs(metric, preds, {"target": target.numbers}, named_axis=axis, listed=listed)
