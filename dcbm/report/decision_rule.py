"""How a model turns probabilities into an answer, in words."""

from dcbm.common.words import joined
from dcbm.method.core.thresholds import or_more_name
from dcbm.models.bundles import ModelManifest


def decision_rule(manifest: ModelManifest) -> list[str]:
    config, thresholds = manifest.train_config, manifest.summary.thresholds
    surely = f"with {100 * config.recall_confidence:g}% confidence" if config.recall_confidence else "on average"
    sentences = [
        "The label is the likeliest class" + (", unless another reaches its threshold." if thresholds else ".")
    ]
    if manifest.balances_by_thresholds:
        sentences = [
            "So that every class counts alike, the label is the class whose probability is the largest multiple of its "
            "threshold. Unless a required recall lowers it, that is the class's mean probability on validation cases."
        ]
    if manifest.ordered:
        listed = joined([f"{100 * threshold:.3g}% for {name}" for name, threshold in thresholds.items()], most=12)
        sentences = [
            "The label is the highest grade for which the probability of that grade or more reaches its threshold: "
            f"{listed}. Unless a required recall lowers it, each is set so that it is passed about as often as is true."
        ]
    for name, recall in config.min_recall.items():
        how = (
            f"It is chosen from a probability of {100 * thresholds[name]:.3g}%"
            if name in thresholds
            else "From the image alone, that takes no threshold"
        )
        if manifest.balances_by_thresholds or manifest.ordered:
            how = f"Its threshold is {100 * thresholds.get(name, thresholds.get(or_more_name(name), 0)):.3g}%"
        where = f"new cases, {surely}" if manifest.recalls_hold_on == "new cases" else "validation rows"
        sentences.append(f"A recall of {100 * recall:g}% is required of {name}, on {where}. {how}.")
    if config.min_recall and manifest.family.uses_concepts and not manifest.outdated:
        sentences.append(
            "Each subject counts once, and a required recall also holds while an expert answers questions."
        )
    if shares := [f"{100 * share:g}% {name}" for name, share in config.prevalence.items()]:
        sentences.append(f"Its probabilities and explanations are for cases that are {joined(shares, most=12)}.")
    handed_over = "It leaves an unfamiliar image to a person"
    if config.error_level:
        handed_over += (
            ", and a case in which it cannot exclude a second label. That is set so that, on average, at most "
            f"{100 * config.error_level:g}% of each class's new cases get a wrong answer"
        )
    return [*sentences, f"{handed_over}."]
