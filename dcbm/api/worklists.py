"""`dcbm worklist`: list and delete the worklists of a model. `dcbm queue` and the page make them."""

from dcbm.api.reviews import check_model
from dcbm.messages import WorklistSummary
from dcbm.options.base import takes_options
from dcbm.options.reviews import ListWorklistsOptions
from dcbm.reviews.places import summaries
from dcbm.reviews.worklists import Worklist
from dcbm.store.workspace import Workspace, open_workspace


@takes_options
def list_worklists(model: str, *, options: ListWorklistsOptions) -> list[WorklistSummary]:
    """In a list that everyone reads in full, `done` counts the reviews of `reviewer`, if one is given."""
    store = open_workspace(options.workspace)
    check_model(store, model)
    return summaries(store, model, options.reviewer)


def delete_worklist(model: str, name: str, *, workspace: Workspace = None) -> None:
    """Delete a worklist with its images and the unsaved work on them. Saved reviews keep their own copies."""
    store = open_workspace(workspace)
    check_model(store, model)
    worklist = Worklist(store, model, name)
    if not worklist.delete():
        raise worklist.unknown()
