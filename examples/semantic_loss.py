"""Teach a network a constraint that its few labels do not show.

It has ten independent outputs, one for each digit, and sees only 50 labelled images. The semantic
loss on unlabelled images tells it that exactly one output is true.
"""

import torch
from sklearn.datasets import load_digits

import nesy

digits = load_digits()
images, classes = torch.tensor(digits.data / 16).float(), torch.tensor(digits.target)
names = [f"is_{digit}" for digit in range(10)]
rule = nesy.parse_theory(f"assume exactly(1, {', '.join(names)}).", dict.fromkeys(names, bool))


def share_obeying(weight):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(300):
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            network(images[:50]), torch.eye(10)[classes[:50]]
        )
        penalty = nesy.nn.semantic_loss(rule, network(images[50:1300])).mean()
        optimizer.zero_grad()
        (loss + weight * penalty).backward()
        optimizer.step()
    return ((network(images[1300:]) > 0).sum(dim=1) == 1).float().mean()


without, with_loss = share_obeying(0), share_obeying(0.02)
print(
    f"Unseen images with exactly one digit: {without:.0%} without the loss, {with_loss:.0%} with."
)
assert with_loss > without
