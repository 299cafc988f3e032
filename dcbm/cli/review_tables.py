"""Reviews, disagreements and agreement as tables that fit 80 columns."""

import json
import shlex
from collections.abc import Sequence

from dcbm.api.reviews import ListedReview, ReviewAgreement
from dcbm.cli.common import percent, print_table
from dcbm.common.words import counted
from dcbm.reviews.ids import short_ids

_WIDTH = 80
_SIDE_BY_SIDE = 3
_MAX_COMPARED = 6


def show_reviews(reviews: Sequence[ListedReview]) -> None:
    for model in dict.fromkeys(review.model for review in reviews):
        own = [review for review in reviews if review.model == model]
        ids = short_ids([review.id for review in own])
        rows = [(ids[r.id], r.time[:10], r.reviewer, r.label, _notes(r)) for r in own]
        print_table(("Id", "Day (UTC)", "Reviewer", "Label", "Notes"), rows, f"Reviews of {model}", _WIDTH)
        conflicts: dict[str, list[ListedReview]] = {}
        for review in own:
            if review.conflicts:
                conflicts.setdefault(review.same_image, []).append(review)
        for same_image in conflicts.values():
            _show_side_by_side(same_image, ids)
        if conflicts:
            print(f"Reviewers disagree on {counted(len(conflicts), 'image')}, which a merge leaves out.")
            print("Settle each on the page, or name the review that is right:")
            print(f"  dcbm feedback settle {model} ID --reviewer NAME")


def show_agreement(agreement: ReviewAgreement) -> None:
    if not agreement.label.pairs:
        print("No image has been reviewed by two people yet.")
        return
    by_share = sorted(agreement.attributes.items(), key=lambda entry: -(entry[1].share or 0))
    rows = [
        (name, each.pairs, each.disagreements, percent(each.share))
        for name, each in [("the label", agreement.label), *by_share]
    ]
    print_table(("", "Pairs of readings", "Disagree", "Share"), rows, piped_width=_WIDTH)
    if agreement.error_rates:
        # --setting splits at the last equals sign, so one in a name is escaped.
        setting = "error_rates=" + json.dumps(agreement.error_rates, ensure_ascii=False).replace("=", r"\u003d")
        print("To have the next model weigh answers by these, train or sweep with:")
        print(f"  --setting {shlex.quote(setting)}")


def _show_side_by_side(reviews: list[ListedReview], ids: dict[str, str]) -> None:
    compared = reviews[:_MAX_COMPARED]
    for start in range(0, len(compared), _SIDE_BY_SIDE):
        some = compared[start : start + _SIDE_BY_SIDE]
        rows: list[Sequence[object]] = [
            ("id", *(ids[review.id] for review in some)),
            ("label", *(review.label for review in some)),
        ]
        rows += [(name, *(review.disputed[name] for review in some)) for name in reviews[0].disputed]
        title = f"Disagreement on the image {reviews[0].same_image[:8]}" + ", continued" * bool(start)
        print_table(("", *(review.reviewer for review in some)), rows, title, _WIDTH)
    if more := len(reviews) - len(compared):
        print(f"--json has {counted(more, 'more review')} of this image.")


def _notes(review: ListedReview) -> str:
    notes = {
        "conflict": review.conflicts,
        "overruled": review.overruled,
        "settlement": review.settles,
        "blind": review.is_blind,
        "changed since its blind reading": review.blind and not review.is_blind,
        f"file {review.filename}": review.filename,
        f"case {review.case_id}": review.case_id,
        counted(len(review.concepts), "concept"): review.concepts,
    }
    return ", ".join(note for note, applies in notes.items() if applies)
