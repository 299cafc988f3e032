import math

import torch

from dcbm.method.core.choosing import choose_blocks, kernel_of
from dcbm.method.core.devices import seeded


def chosen(blocks, labels, subjects=None, concepts=None, max_width=math.inf):
    concepts = torch.zeros(len(labels), 0, dtype=torch.int8) if concepts is None else concepts
    subjects = torch.arange(len(labels)) if subjects is None else subjects
    kernels, widths = torch.stack([kernel_of(block) for block in blocks]), [block.shape[1] for block in blocks]
    return choose_blocks(kernels, labels, concepts, subjects, widths, max_width)


def showing(truth, strength=1.0):
    return strength * truth[:, None] * torch.randn(32) + torch.randn(len(truth), 32)


def test_it_keeps_the_blocks_that_show_the_label_or_a_concept():
    with seeded(0):
        labels, flags = torch.randint(2, (2, 300))
        blocks = [showing(labels, 0), showing(labels), *(showing(labels, 0) for _ in range(9)), showing(flags)]
    assert chosen(blocks, labels).blocks == [1]
    partly_known = flags.masked_fill(torch.arange(300) % 3 == 0, -1)[:, None].to(torch.int8)
    assert chosen(blocks, labels, concepts=partly_known).blocks == [1, 11]


def test_it_keeps_many_when_each_helps_unless_they_are_too_wide():
    with seeded(0):
        labels = torch.randint(2, (300,))
        blocks = [showing(labels, 0.25) for _ in range(6)]
    assert len(chosen(blocks, labels).blocks) == 6
    assert len(chosen(blocks, labels, max_width=64).blocks) == 2


def test_a_block_that_only_knows_the_patient_wins_nothing():
    with seeded(0):
        subjects = torch.arange(40).repeat_interleave(torch.arange(40) % 4 + 5)
        labels = (torch.arange(40) % 2)[subjects]
        blocks = [torch.randn(40, 256)[subjects] + 0.1 * torch.randn(len(labels), 256), showing(labels, 0.4)]
    assert chosen(blocks, labels, max_width=256).blocks == [0], "by row, it looks perfect"
    assert chosen(blocks, labels, subjects, max_width=256).blocks == [1]
