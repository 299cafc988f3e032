"""Joint (Koh et al.): concepts and label learnt together, with no implicit channel."""

from dcbm.method.families.base import Family


class Joint(Family):
    title = "Joint"
    ignores = ("beta", "implicit_dim")
    takes_signs = True
