"""From a bare folder to a first model, by the commands and the page."""

import httpx
import pytest
from playwright.sync_api import expect
from support.browser import at_position, choice, label_button, needs_chromium, press, settled, visit
from support.command import dcbm_command
from support.service import local_service
from support.unlabelled import NAMES, write_folder
from support.waiting import eventually

import dcbm
from dcbm.api.serve import check_servable
from dcbm.store.workspace import open_workspace

pytestmark = [pytest.mark.slow, needs_chromium]


def test_the_page_takes_the_first_labels_and_shows_no_answer_until_there_is_a_model(browser, released, tmp_path):
    truth, workspace = write_folder(tmp_path / "photos", 90), tmp_path / "workspace"

    def command(*arguments):
        outcome = dcbm_command(*arguments, "--workspace", workspace)
        assert outcome.code == 0, outcome.err
        return outcome

    assert "dcbm queue pets" in command("import", tmp_path / "photos", "--name", "pets", *NAMES).out
    queue = "queue", "pets", "--top", 70, "--worklist", "first", "--backbone", released.backbone
    names = [each["image"] for each in command(*queue, "--json").json["images"]]
    check_servable(open_workspace(workspace), [])
    with local_service(workspace, access_log=False) as url, visit(browser, url, 1366, 768) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        expect(page.locator("#start-title")).to_have_text("Label the first images")
        page.get_by_role("button", name="Start first").click()
        for position, name in enumerate(names[:3], 1):
            at_position(page, position)
            expect(page.locator("#answer-title")).to_have_text("No model yet")
            assert "%" not in page.locator("#desk").inner_text()
            assert not page.locator("#desk .guess").count()
            label, concepts = truth[name]
            press(page, choice(page, "Colour", concepts["colour"]))
            press(page, label_button(page, label.capitalize()))
            page.get_by_role("button", name="Save and next").press("Enter")
        at_position(page, 4)
        page.keyboard.press("p")
        at_position(page, 3)
        expect(page.locator("#model-answer")).to_be_hidden()
        assert not [each for each in asked if "predict" in each or "/similar?" in each]

        with dcbm.Client(url) as client:
            assert client.ready() and client.models() == []
            with pytest.raises(dcbm.DCBMError, match="no model in production yet"):
                client.predict(tmp_path / "photos" / names[0])
            for name in names[3:60]:
                client.save_review(tmp_path / "photos" / name, *truth[name], reviewer="B")
            assert {review.version for review in client.reviews()} == {0}
        assert httpx.get(f"{url}/metrics").status_code == 200
        assert command("worklist", "list", "pets", "--json").json[0]["done"] == 60
        assert len(command("feedback", "list", "pets", "--json").json) == 60
        merged = command("feedback", "merge", "pets", "--json").json
        assert (merged["counts"]["added"], sum(merged["splits"].values())) == (60, 60)
        command("train", "pets", "--backbone", released.backbone, "--promote")
        scores = command("evaluate", "pets", "--json").json
        assert scores["rows"] == merged["splits"]["test"] >= 8
        assert scores["label_accuracy"] > 0.7

        eventually(lambda: httpx.get(f"{url}/v1/models").json())
        page.reload()
        settled(page)
        expect(page.locator("#version")).to_contain_text("version 1")
        expect(page.locator("#model-answer")).to_be_visible()
