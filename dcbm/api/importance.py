"""`dcbm importance`: which concepts a predictor depends on, with a controlled error rate."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from dcbm.errors import DCBMError
from dcbm.importance.agreement import Agreement, agreements
from dcbm.importance.evidence import Finding
from dcbm.importance.inputs import Function, Inputs, Question, examine
from dcbm.importance.records import ImportanceRecord, save_findings, to_parquet
from dcbm.importance.samplers import DensitySampler, choose_sampler
from dcbm.importance.settings import Settings
from dcbm.importance.tournament import Map
from dcbm.options.base import takes_options
from dcbm.options.evaluation import ImportanceOptions
from dcbm.store.workspace import open_workspace

logger = logging.getLogger(__name__)

_ONLY_FOR_ARRAYS = ("embeddings", "scores", "class_names", "concept_names")
_ONLY_FOR_STORED = ("head", "dataset", "phrases", "phrase_model")


@takes_options
def concept_importance(model: str | Function | ArrayLike, *, options: ImportanceOptions) -> list[Finding]:
    """Test by betting which concepts each class score depends on. Findings come by class, and then by rank.

    `test` is "global", "conditional" (given the other concepts) or "local" (for one `image`, beside the `given`
    concepts). The false discovery rate among one class's concepts is at most `level`.

    For a stored model, `model` is its name. `head` is "full", "explicit" or "implicit"; `bank` is "model" or "probes",
    or give `phrases`. It is tested on the test rows of `dataset`, by default its own, and the result is stored.
    Rows of subjects that it learned from are left out, unless `other_subjects` says that only their ids are the same.

    For any other predictor, `model` is a callable from `embeddings` [rows, features] to class scores, or those scores.
    Concept scores come from `bank`, a [features, concepts] matrix or a callable, or are given as `scores`. Rows must be
    independent, and unseen by the predictor and the bank. `image` is a row number or an embedding.
    """
    given = options.given if isinstance(options.given, int) else _listed(options.given)
    question = Question(options.test, _listed(options.classes), _listed(options.concepts), options.image, given)
    sampler = choose_sampler(options.sampler, options.neighbours, options.test)
    settings = Settings(options.level, options.shuffles, options.rounds, sampler, options.seed)
    output = None if options.output is None else Path(options.output)
    if output and not (output.parent.is_dir() and output.suffix == ".parquet"):
        raise DCBMError(f"Cannot write {output}. Name a .parquet file in a folder that exists.")
    bank_is_named = isinstance(options.bank, str)
    with _spread(options.ray, options.address) as map:
        if isinstance(model, str):
            _refuse("a stored model", options, _ONLY_FOR_ARRAYS if bank_is_named else (*_ONLY_FOR_ARRAYS, "bank"))
            findings = _examine_stored(model, options, question, settings, map)
        else:
            _refuse("arrays or a callable", options, (*_ONLY_FOR_STORED, "bank") if bank_is_named else _ONLY_FOR_STORED)
            names = options.class_names, options.concept_names
            inputs = Inputs(model, options.embeddings, options.bank, options.scores, *names)
            findings = examine(inputs, question, settings, map)
    if output:
        try:
            output.write_bytes(to_parquet(findings))
        except OSError as error:
            raise DCBMError(f"Cannot write {output}: {error.strerror}.") from error
    return findings


def compare_importance(
    first: str | Sequence[Finding], second: str | Sequence[Finding], **options: Any
) -> list[Agreement]:
    """How far two predictors agree, class by class, on the ranking of concepts and on the verdicts.

    Each is a result of `concept_importance`, or a stored model that is tested with its `options`.
    """
    if options.get("output") is not None:
        raise DCBMError("output takes the findings of one model. A comparison stores both tables in the workspace.")
    if isinstance(second, str):
        from dcbm.models.registry import resolve

        resolve(open_workspace(options.get("workspace")), second)  # before the first model's long run
    ours = concept_importance(first, **options) if isinstance(first, str) else first
    if options.get("test") == "local":  # the two may predict different classes
        options["classes"] = [finding.label for finding in ours]
    return agreements(ours, concept_importance(second, **options) if isinstance(second, str) else second)


def _examine_stored(
    model: str, options: ImportanceOptions, question: Question, settings: Settings, map: Map
) -> list[Finding]:
    # Imported here, so that testing plain arrays does not load torch.
    from dcbm.backbones.phrases import DEFAULT_PHRASE_MODEL, read_phrases
    from dcbm.data.dataset import load_dataset
    from dcbm.importance.targets import Target, examine_model
    from dcbm.models.bundles import load_bundle

    store = open_workspace(options.workspace)
    bundle = load_bundle(store, model)
    phrases = None if options.phrases is None else read_phrases(options.phrases)
    if options.phrase_model and phrases is None:
        raise DCBMError("--phrase-model scores the phrases of --phrases FILE. Give those too.")
    dataset = load_dataset(store, options.dataset or bundle.manifest.dataset)
    bank = options.bank or ("model" if phrases is None else "phrases")
    phrase_model = options.phrase_model or DEFAULT_PHRASE_MODEL
    target = Target(bundle, dataset, options.head, bank, phrases, phrase_model, options.other_subjects)
    findings = examine_model(store, target, question, settings, map)
    sampler = None if question.test == "global" else settings.sampler
    run = ImportanceRecord(
        dataset=target.dataset.reference,
        test=question.test,
        head=target.head,
        bank=target.bank,
        phrase_model=target.phrase_model if target.phrases else None,
        image=None if question.image is None else Path(str(question.image)).name,
        given=question.given
        if question.given is None or isinstance(question.given, int)
        else [str(name) for name in question.given],
        sampler=None if sampler is None else getattr(sampler, "NAME", "custom"),
        neighbours=sampler.neighbours if isinstance(sampler, DensitySampler) else None,
        level=settings.level,
        shuffles=settings.shuffles,
        seed=settings.seed,
    )
    logger.info("Stored as %s/%s", store.uri, save_findings(store, bundle.name, bundle.version, run, findings))
    return findings


@contextmanager
def _spread(ray: bool, address: str | None) -> Iterator[Map]:
    """The map that runs the work. Ray starts at the first use, once the input has been checked."""
    with ExitStack() as stack:

        def over_ray(function: Callable[[Any], Any], items: Any) -> Iterator[Any]:
            from dcbm.cluster import parallel_map, ray_session

            stack.enter_context(ray_session(address))
            return parallel_map(function, items)

        yield over_ray if ray or address else map


def _listed(names: Any) -> list[str | int] | None:
    if names is None:
        return None
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _refuse(kind: str, options: ImportanceOptions, names: Iterable[str]) -> None:
    for name in names:
        value, default = getattr(options, name), ImportanceOptions.model_fields[name].default
        if value is not None and (default is None or value != default):
            raise DCBMError(f"With {kind}, {name}= as given has no meaning. Leave it out.")
