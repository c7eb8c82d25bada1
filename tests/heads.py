"""What the tests of reasoners share."""

import torch

from tests.corpus import DOMAINS, VOCABULARY


def logits_and_probs():
    logits = torch.randn(VOCABULARY.width, dtype=torch.float64)
    parts = [logits[VOCABULARY.span(name)] for name in DOMAINS]
    return logits, torch.cat([p.sigmoid() if len(p) == 1 else p.softmax(0) for p in parts]).tolist()


def sure_of(world):
    return [
        9.0 if world[name] == value else -9.0
        for name, values in DOMAINS.items()
        for value in values[values[0] is False :]
    ]


def trained(head, concepts, labels, steps=150):
    """By a loop of one's own."""
    optimizer = torch.optim.Adam(head.parameters(), head.LEARNING_RATE)
    for rows in torch.randint(len(next(iter(labels.values()))), (steps, 128)):
        optimizer.zero_grad()
        head.loss(concepts[rows], {name: x[rows] for name, x in labels.items()}).mean().backward()
        optimizer.step()
    return head
