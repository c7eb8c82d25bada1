"""ProbLog programs of any size."""

import random
from itertools import combinations, permutations, product

REACH = "path(X,Y) :- link(X,Y).\npath(X,Y) :- link(X,Z), path(Z,Y).\n"
SMOKE = """
0.3::stress(X) :- person(X).
0.2::influences(X,Y) :- person(X), person(Y).
smokes(X) :- stress(X).
smokes(X) :- friend(X,Y), influences(Y,X), smokes(Y).
0.4::asthma(X) :- smokes(X).
"""


def grid(n, *, both_ways=False):
    facts = [
        f"0.6::edge(n{i}_{j},n{k}_{m})."
        for i, j in product(range(n), repeat=2)
        for k, m in ((i, j + 1), (i + 1, j))
        if max(k, m) < n
    ]
    links = "link(X,Y) :- edge(X,Y).\n" + "link(X,Y) :- edge(Y,X).\n" * both_ways
    return "\n".join([*facts, links, REACH, f"query(path(n0_0,n{n - 1}_{n - 1}))."])


def undirected_grid(n):
    return grid(n, both_ways=True)


def pathfinder(n):
    """Whether any two dots on a grid are joined by dashes."""
    return f"""0.5::dash(_,_). 0.1::dot(_).
cell(R-C) :- between(1,{n},R), between(1,{n},C).
link(R-C,R-D) :- cell(R-C), D is C+1, cell(R-D).
link(R-C,S-C) :- cell(R-C), S is R+1, cell(S-C).
edge(A,B) :- link(A,B), dash(A,B).
edge(A,B) :- link(B,A), dash(B,A).
path(A,B) :- edge(A,B).
path(A,B) :- path(A,C), edge(C,B).
connected :- cell(A), dot(A), path(A,S-T), A \\== S-T, dot(S-T).
query(connected).
"""


def smokers(n, asked="query(smokes(1))."):
    friends = [f"friend({a},{b})." for a, b in permutations(range(1, n + 1), 2)]
    return "\n".join([*(f"person({i})." for i in range(1, n + 1)), *friends, SMOKE, asked])


def smokers_observed(n):
    """Everyone is asked about, given evidence on two."""
    return smokers(n, asked="evidence(smokes(2)). evidence(asthma(3), false). query(asthma(_)).")


def random_graph(edges):
    rng, nodes = random.Random(edges), edges // 3
    chosen = rng.sample(list(permutations(range(nodes), 2)), edges)
    facts = [f"0.{rng.randrange(1, 10)}::link({a},{b})." for a, b in chosen]
    return "\n".join([*facts, REACH, "query(path(0,_))."])


def closure(n):
    facts = [f"0.2::match({a},{b})." for a, b in combinations(range(n), 2)]
    rules = "same(A,B) :- match(A,B). same(A,B) :- same(B,A). same(A,C) :- same(A,B), same(B,C)."
    return "\n".join([*facts, rules, f"query(same(0,{n - 1}))."])


def network(n, window=6):
    """A Bayesian network of three-valued nodes, each with two recent parents."""
    rng, lines = random.Random(n), []
    for node in range(n):
        parents = rng.sample(range(max(0, node - window), node), min(node, 2))
        for values in product("abc", repeat=len(parents)):
            first, second = rng.randrange(1, 5), rng.randrange(1, 5)
            probs = zip((first, second, 10 - first - second), "abc", strict=True)
            head = "; ".join(f"0.{p}::x{node}({value})" for p, value in probs)
            body = ", ".join(f"x{p}({v})" for p, v in zip(parents, values, strict=True))
            lines.append(f"{head} :- {body or 'true'}.")
    return "\n".join([*lines, f"evidence(x{n - 1}(a)). query(x0(_)). query(x{n // 2}(_))."])


def noisy_or(n):
    """Diseases and symptoms, with half of the symptoms observed."""
    rng = random.Random(n)
    lines = [f"0.1::disease({d})." for d in range(n)]
    for s in range(n):
        lines += [f"0.7::symptom({s}) :- disease({d})." for d in rng.sample(range(n), 3)]
        lines.append(f"0.05::symptom({s}).")
        lines += [f"evidence(symptom({s}), {rng.choice(['true', 'false'])})."] * (s % 2)
    return "\n".join([*lines, "query(disease(_))."])


def markov(n):
    rng = random.Random(n)
    seen = [f"evidence(umbrella({t}), {rng.choice(['true', 'false'])})." for t in range(1, n + 1)]
    rules = f"""
0.5::weather(0,sun); 0.5::weather(0,rain).
0.8::weather(T,sun); 0.2::weather(T,rain) :- T > 0, S is T-1, weather(S,sun).
0.3::weather(T,sun); 0.7::weather(T,rain) :- T > 0, S is T-1, weather(S,rain).
0.9::umbrella(T) :- weather(T,rain).
0.2::umbrella(T) :- weather(T,sun).
query(weather(T,rain)) :- between(0,{n},T).
"""
    return "\n".join([rules, *seen])


def dice(n):
    faces = "; ".join(f"1/6::die(D,{face})" for face in range(1, 7))
    return f"""{faces}.
total(0,0).
total(N,S) :- N > 0, M is N-1, total(M,R), die(N,F), S is R+F.
query(total({n},_)).
"""


def dense_rules(n):
    """Twice as many random rules as facts, with no structure to find."""
    rng = random.Random(n)
    facts = [f"0.{rng.randrange(1, 9)}::v({i})." for i in range(n)]
    signs = ["", "\\+"]
    bodies = (
        ", ".join(f"{rng.choice(signs)}v({i})" for i in rng.sample(range(n), 4))
        for _ in range(2 * n)
    )
    return "\n".join([*facts, *(f"q :- {body}." for body in bodies), "query(q)."])


def collected(n):
    facts = [f"0.{i % 9 + 1}::on({i})." for i in range(n)]
    return "\n".join([*facts, "lit(N) :- findall(X, on(X), L), length(L,N). query(lit(_))."])


def queens(n):
    """No chance at all, so only the grounder works."""
    return f""":- use_module(library(lists)).
place([],Qs,Qs).
place(Free,Qs,All) :- select(Q,Free,Rest), safe(Q,1,Qs), place(Rest,[Q|Qs],All).
safe(_,_,[]).
safe(Q,D,[P|Ps]) :- abs(Q-P) =\\= D, E is D+1, safe(Q,E,Ps).
queens(Qs) :- numlist(1,{n},Free), place(Free,[],Qs).
query(queens(_)).
"""


def records(n):
    """Many facts, and one indexed join."""
    facts = [f"0.5::knows(p{i},p{(i * 7 + k) % (n // 2)})." for i in range(n // 2) for k in (1, 2)]
    return "\n".join([*facts, "near(X,Z) :- knows(X,Y), knows(Y,Z). query(near(p5,_))."])


def many_queries(n):
    lines = [f"0.3::a({i}). 0.6::b({i})." for i in range(n)]
    return "\n".join([*lines, "c(X) :- a(X), \\+ b(X). c(X) :- b(X), \\+ a(X). query(c(_))."])


def tree_network(n):
    """A binary Bayesian network that is nearly a tree, observed at its leaves."""
    rng, lines, leaves = random.Random(n), ["0.5::x0."], set(range(n))
    for node in range(1, n):
        first = rng.randrange(node)
        parents = {first, max(0, first - 1)} if node % 5 == 0 else {first}
        leaves -= parents
        for signs in product(["", "\\+"], repeat=len(parents)):
            body = ", ".join(f"{sign}x{p}" for sign, p in zip(signs, sorted(parents), strict=True))
            lines.append(f"0.{rng.randrange(1, 10)}::x{node} :- {body}.")
    seen = [f"evidence(x{leaf}, {rng.choice(['true', 'false'])})." for leaf in sorted(leaves)]
    return "\n".join([*lines, *seen, *(f"query(x{node})." for node in range(0, n, 10))])
