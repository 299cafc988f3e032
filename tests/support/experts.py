"""A simulated expert, who answers a worklist's questions without a service."""

from dcbm.reviews.questions import QuestionList


def answer(store, model, worklist, say, count=None, reviewer="A"):
    """`say` gives the value for a question. Returns the questions that were answered."""
    own = QuestionList(store, model, worklist)
    questions = own.questions().questions[:count]
    for question in questions:
        own.answer(reviewer, (question.image, question.concept), say(question))
    return questions


def word(truth):
    return "yes" if truth else "no"
