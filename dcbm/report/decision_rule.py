"""How a model turns probabilities into an answer, and whether it keeps its error level, in words."""

from dcbm.common.uncertainty import clearly_above
from dcbm.common.words import counted, joined, percent_range
from dcbm.evaluation.scores import Evaluation
from dcbm.method.core.thresholds import or_more_name
from dcbm.models.bundles import ModelManifest

_MAX_TOLD = 5
_BEYOND_CHANCE = "more than chance in these rows explains"  # the cutoffs have chance of their own


def about_error_level(scores: Evaluation) -> list[str]:
    """A sentence for each class that errs more than the level on these rows, saying whether that may be chance."""
    if not scores.abstention or not (level := scores.abstention.error_level):
        return []
    sentences, cases = [], {one.name: one.cases for one in scores.classes}
    parts = (
        ("From the image", "wrong_answers", scores.abstention.first),
        ("With every concept corrected", "corrected_wrong_answers", scores.abstention.corrected),
    )
    for when, score, part in parts:
        errors = part.errors_by_class if part else {}
        over = {name: scores.intervals[f"{score}:{name}"] for name in errors if errors[name] > level + 1e-9}
        clear = {name for name in over if clearly_above(errors[name], over[name], level, len(errors))}
        for name in sorted(over, key=lambda name: (name not in clear, -over[name][0]))[:_MAX_TOLD]:
            chance = f"which is {_BEYOND_CHANCE}" if name in clear else "which may be chance"
            if name not in clear and over[name][0] > level:
                chance += f" in one of {len(errors):,} classes"
            sentences.append(
                f"{when}, {errors[name]:.1%} of {counted(cases[name], 'case')} of {name} get a wrong answer "
                f"({percent_range(over[name])}): above the level of {100 * level:g}%, {chance}."
            )
        if len(over) > _MAX_TOLD:
            sentences.append(f"In all, {len(over):,} classes are above it, and {len(clear):,} by {_BEYOND_CHANCE}.")
    return sentences or [f"On these rows, no class is above the level of {100 * level:g}%."]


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
