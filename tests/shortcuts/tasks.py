"""Tasks given by a Python function, as theories, and their maps by brute force."""

import ast
import itertools
import math
from fractions import Fraction
from functools import cache

import nesy


def worlds_of(sizes):
    return list(itertools.product(*map(range, sizes)))


def theory_of(names, sizes, label):
    """A rule for each world. A tuple is several outputs."""
    rules = []
    for world in worlds_of(sizes):
        body = " and ".join(f"{name} = {value}" for name, value in zip(names, world, strict=True))
        answer = label(*world)
        answers = answer if isinstance(answer, tuple) else (answer,)
        rules += [f"y{i} = {int(x)} if {body}." for i, x in enumerate(answers)]
    return nesy.parse_theory("\n".join(rules), dict(zip(names, map(range, sizes), strict=True)))


def theory_for_case(case):
    """Each output's rules list just the concepts that its expression names."""
    tree, sizes, rules = ast.parse(case["label"], mode="eval").body, case["concepts"], []
    for number, part in enumerate(tree.elts if isinstance(tree, ast.Tuple) else [tree]):
        used = {node.id for node in ast.walk(part) if isinstance(node, ast.Name)}
        names, code = (
            [name for name in sizes if name in used],
            compile(ast.unparse(part), "", "eval"),
        )
        for world in worlds_of(sizes[name] for name in names):
            given = dict(zip(names, world, strict=True))
            body = " and ".join(f"{name} = {value}" for name, value in given.items())
            rules.append(f"y{number} = {eval(code, given)} if {body}.")
    return nesy.parse_theory("\n".join(rules), {name: range(n) for name, n in sizes.items()})


def rows_of(names, support):
    return None if support == "all" else [dict(zip(names, row, strict=True)) for row in support]


def all_maps(sizes, label, support, family, injective=False, monotone=False):
    """Each label-preserving map, as the tuple of its images of the support."""
    slots, label = range(len(sizes)), cache(label)
    if family == "joint":
        options = [[w for w in worlds_of(sizes) if label(*w) == label(*g)] for g in support]
        return {x for x in itertools.product(*options) if not injective or len(set(x)) == len(x)}
    orders = itertools.permutations(slots) if family == "permuted" else [slots]
    owners = [sizes.index(size) if family == "shared" else slot for slot, size in enumerate(sizes)]
    found = set()
    for order in orders:
        if [sizes[source] for source in order] != list(sizes):
            continue
        options = []
        for owner in sorted(set(owners)):
            seen = sorted({g[order[i]] for g in support for i in slots if owners[i] == owner})
            images = [
                image
                for image in itertools.product(range(sizes[owner]), repeat=len(seen))
                if not injective or len(set(image)) == len(image)
                if not monotone or list(image) in (sorted(image), sorted(image)[::-1])
            ]
            options.append([(owner, dict(zip(seen, image, strict=True))) for image in images])
        for tables in map(dict, itertools.product(*options)):
            image = []
            for g in support:
                image.append(tuple([tables[owners[i]][g[order[i]]] for i in slots]))
                if label(*image[-1]) != label(*g):
                    break
            else:
                found.add(tuple(image))
    return found


def readings(image, support, sizes, family):
    """The distinct (table, true value, value read) of a map."""
    return {
        (sizes.index(sizes[slot]) if family == "shared" else slot, true, read)
        for g, w in zip(support, image, strict=True)
        for slot, (true, read) in enumerate(zip(g, w, strict=True))
    }


def fewest(items, works):
    """The size of the smallest set of the items that works, or None."""
    for size in range(len(items) + 1):
        if any(map(works, itertools.combinations(items, size))):
            return size
    return None


def weight_of(entries, moved):
    return math.prod(Fraction(moved) for _, true, read in entries if true != read)
