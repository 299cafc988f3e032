from dataclasses import replace

import numpy as np
import pytest
from support.phrase_model import write_phrase_model
from support.tiny import CONCEPTS, TinyWorkspace, picture

import dcbm
from dcbm.backbones.phrases import label_with_phrases, read_phrases, thresholds
from dcbm.data.concepts import Concept
from dcbm.data.dataset import save_dataset

PHRASES = ["a red square", "crème, or blue"]


@pytest.mark.parametrize(
    "saved",
    [
        "a red square\ncrème, or blue",
        "\ufeffa red square\r\ncrème, or blue\r\n\r\n",
        "a red square\rcrème, or blue\r",
        " a\u00a0red  square\t\n\nA red square\ncre\u0300me, or blue\n",
        'a red square\r\n"crème, or blue"\r\n""\r\n',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "phrases.txt").write_bytes(saved.encode())
    assert read_phrases(tmp_path / "phrases.txt") == PHRASES


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (None, "Cannot read the phrases"),
        (b" \n\n", "has 0 phrases"),
        ("crème".encode("cp1252"), "not UTF-8"),
        ("red".encode("utf-16-le"), "not UTF-8"),
        ("\n".join(map(str, range(1001))).encode(), "has 1,001 phrases"),
        (b"a" * 1_000_001, "is over"),
    ],
    ids=["absent", "blank", "cp1252", "utf-16", "too many", "too large"],
)
def test_a_bad_list(tmp_path, saved, message):
    if saved is not None:
        (tmp_path / "phrases.txt").write_bytes(saved)
    with pytest.raises(dcbm.DCBMError, match=message):
        read_phrases(tmp_path / "phrases.txt")


def test_the_threshold_falls_in_the_gap_however_rare_the_concept():
    present = np.arange(200)[:, None] < [10, 100, 180, 0]
    scores = present + np.random.default_rng(0).normal(scale=0.05, size=present.shape) * present.any(axis=0)
    assert ((scores > thresholds(scores)) == present).all()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("phrases"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_phrase_model(tmp_path_factory.mktemp("siglip"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_scores_are_the_models_own_similarities(store, tmp_path, kind):
    import transformers

    from dcbm.backbones.backbone import load_backbone
    from dcbm.backbones.vision_language import load_scorer
    from dcbm.data.decoding import decode_image

    folder, image = write_phrase_model(tmp_path / kind, kind), decode_image(picture(bar=True))
    scorer = load_scorer(store, ["A Red square", "a flower"], folder)
    backbone = load_backbone(store, scorer.backbone).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(["a red square", "a flower"], padding="max_length", max_length=8, return_tensors="pt")
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt").pixel_values
    own = transformers.AutoModel.from_pretrained(folder)(input_ids=tokens.input_ids, pixel_values=pixels)
    expected = (own.image_embeds @ own.text_embeds.T).detach()
    np.testing.assert_allclose(scorer(backbone(backbone.prepare(image)[None]).numpy()), expected, atol=1e-5)


@pytest.mark.slow
def test_phrases_join_the_annotated_concepts_and_only_training_rows_set_thresholds(tiny, model):
    labelled = label_with_phrases(tiny.store, tiny.dataset, PHRASES, model)
    assert labelled.concepts == [*CONCEPTS, *(Concept(phrase, model_labelled=True) for phrase in PHRASES)]
    assert (labelled.concept_values[:, :-2] == tiny.dataset.concept_values).all()
    assert set(labelled.concept_values[:, -1]) == {0, 1}
    train = tiny.dataset.splits == "train"
    images = np.where(train, tiny.dataset.images, tiny.dataset.images[0]).tolist()
    again = label_with_phrases(tiny.store, replace(labelled, images=images), PHRASES, model)
    assert again.concepts == labelled.concepts
    assert (again.concept_values[train] == labelled.concept_values[train]).all()


@pytest.mark.slow
def test_a_dataset_without_annotations_trains_and_its_concepts_stay_marked(tiny, model):
    bare = replace(tiny.dataset.with_concepts([]), name="worded")
    save_dataset(tiny.store, label_with_phrases(tiny.store, bare, PHRASES, model))
    trained = tiny.train("worded")
    prediction = dcbm.load(trained, workspace=tiny.path).intervene(picture(), {PHRASES[0]: True})
    assert [concept.model_labelled for concept in prediction.concepts] == [True, True]
    assert all(found.model_labelled for found in dcbm.concept_importance(trained, shuffles=1, workspace=tiny.path))


@pytest.mark.slow
def test_bad_phrases_and_models(tiny, model, tmp_path):
    for phrase, folder, message in [
        ("colour", model, "also the name of a column"),
        ("red " * 9, model, "has 9 tokens"),
        ("red", tiny.backbone, "Give --phrase-model a SigLIP or CLIP model"),
        ("red", str(tmp_path), "Cannot load the phrase model"),
    ]:
        with pytest.raises(dcbm.DCBMError, match=message):
            label_with_phrases(tiny.store, tiny.dataset, [phrase], folder)
