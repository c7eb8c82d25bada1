"""Random programs that read a list of choices and fold it, in the many ways that people write."""

import random

READERS = {
    "whole": "read(X,V) :- die(X,V).",
    "partial": "read(X,V) :- die(X,V), V > 0.",
    "table": "read(X,V) :- die(X,D), points(D,V).",
    "bit": "read(X,1) :- on(X). read(X,0) :- \\+ on(X).",
    "rule": "read(X,2) :- lit(X). read(X,V) :- \\+ lit(X), die(X,V).",
    "if": "read(X,V) :- die(X,D), (on(X) -> V is D*2 ; V = 1).",
    "float": "read(X,V) :- die(X,D), V is D/4 + 0.1.",
    "gap": "read(X,3) :- on(X), up(X). read(X,1) :- \\+ on(X).",
    # Near misses: these answers do not exclude one another, or share a choice with a neighbour.
    "overlap": "read(X,1) :- on(X). read(X,2) :- up(X).",
    "nested": "read(X,1) :- on(X). read(X,0) :- \\+ (on(X), up(X)).",
    "either": "read(X,V) :- die(X,D), (V = D ; D > 1, V = 0).",
    "two proofs": "read(X,V) :- die(X,V), (on(X) ; up(X)).",
    "twice": "read(X,V) :- die(X,A), die(X,B), V is A*B - B.",
    "shared": "read(X,V) :- die(X,A), (up(a) -> V = A ; V is -A).",
    "cycle": "read(X,1) :- reach(X). read(X,0) :- \\+ reach(X).",
}
LISTS = [
    "maplist(read,L,Vs)",
    "reads(L,Vs)",
    "findall(V,(member(X,L),read(X,V)),Vs)",
    "findall(V,(member(X,L),read(X,V),V >= 1),Vs)",
    "findall(2,(member(X,L),\\+ read(X,1)),Vs)",
    "convlist(high,L,Vs)",
    "maplist(read,L,Us), include(big,Us,Vs)",
    "maplist(read,L,Us), partition(big,Us,As,Bs), append(Bs,As,Vs)",
    "maplist(read,L,Us), scanl(plus_,Us,1,Vs)",
    "maplist(read,L,Us), msort(Us,Vs)",
    "maplist(read,L,Us), reverse(Us,Rs), maplist(plus_,Us,Rs,Vs)",
    "maplist(read,L,Us), findall(U,(member(U,Us),U < 2),Vs)",
    "maplist(read,L,Us), list_to_set(Us,Vs)",
    "all_or_none(V,(member(X,L),read(X,V)),Vs)",
    "read(c,U), all(V,(member(X,L),read(X,V),V >= U),Vs)",
]
FOLDS = [
    "sum_list(Vs,R)",
    "length(Vs,R)",
    "max_list(Vs,R)",
    "last(Vs,R)",
    "member(R,Vs)",
    "nth0(1,Vs,R)",
    "once((member(R,Vs), R > 0))",
    "foldl(step,Vs,1,R)",
    "headed(Vs,R)",
    "walk(Vs,0,R)",
    "subset_sum(Vs,0,R)",
    "pair(Vs,s(0,1),s(P,Q)), R is P - Q",
    "swapped(Vs,0,5,R)",
    "max_list(Vs,P), min_list(Vs,Q), R is P - Q",
    "flatten([1,Vs],Ws), foldl(plus,Ws,0,P), succ(R,P)",
    "findall(I,(nth0(I,Vs,W), W >= 1),Is), sum_list(Is,R)",
    "once((member(W,Vs), hop(W,R)))",
    "findall(T,(member(W,Vs), hop(W,T)),Ts), length(Ts,R)",
    "sum_list(Vs,P), length(Vs,Q), Q > 0, R is P / Q",
    "(memberchk(1,Vs) -> R = 1 ; forall(member(W,Vs), W =< 1) -> R = 2 ; R = 3)",
]
STEPS = ["A + X", "2*A - X", "A * X", "(A + X) mod 3", "max(A,X)", "abs(A - X)", "A + X*X"]
ENDS = [
    "result(L,S)",
    "result(L,R), S is R * R - R",
    "result(L,R), R > 1, S = R",
    "result(L,R), (R >= 2 -> S = high ; S = low)",
    "result(L,R), read(c,V), S is R + V",
    "result(L,R), result([c,d],V), R > V, S = f(R)",
    "result(L,R), result([d],V), S = [R,V]",
    "result(L,R), result([d,e],V), (R > 2 ; V =:= 1), S = yes",
    "member(S,[0,1,2]), \\+ result(L,S)",
]
HELPERS = """
points(0,5). points(1,1). points(2,1).
lit(X) :- on(X). lit(X) :- up(X), on(X). lit(X) :- \\+ up(X), die(X,2).
reach(X) :- on(X). reach(X) :- up(X), member(Y,[a,b]), reach(Y).
reads([],[]). reads([X|Xs],[V|Vs]) :- reads(Xs,Vs), read(X,V).
high(X,V) :- read(X,V), big(V).
big(V) :- V >= 1.
hop(V,W) :- V >= 1, up(d), U is 2 - truncate(V) mod 2, hop(U,W). hop(V,V).
plus_(X,A,B) :- B is A + X.
step(X,A,B) :- B is {0}.
headed([],1). headed([X|T],R) :- headed(T,A), (X > 1 -> R is {1} ; R = A).
walk([],A,A).
walk([X|T],A,R) :- big(X), B is {2}, walk(T,B,R).
walk([X|T],A,R) :- \\+ big(X), walk(T,A,R).
subset_sum([],A,A). subset_sum([X|T],A,R) :- (B = A ; B is A + X), subset_sum(T,B,R).
pair([],S,S). pair([X|T],s(A,C),R) :- B is {0}, D is C + X, pair(T,s(B,D),R).
swapped([],A,C,R) :- R is A - 2*C.
swapped([X|T],A,C,R) :- B is A + X, swapped(T,C,B,R).
"""
PLAIN = "0.2::die(X,0); 0.3::die(X,1); {}::die(X,2). 0.6::on(X). 0.3::up(X)."
NEURAL = "nn(three,[X],V,[0,1,2])::die(X,V). nn(one,[X])::on(X). 0.3::up(X)."
EVIDENCE = [
    "evidence(on(a)).",
    "evidence(die(b,0), false).",
    "seen :- top(_). evidence(seen). query(die(a,_)).",
]


def program(seed, *, neural=False):
    """Its `top/1` is the goal to ask about."""
    rng = random.Random(seed)
    inputs = rng.choices("abc", k=3) if rng.random() < 0.25 else "abc"[: rng.randint(2, 3)]
    lines = [
        NEURAL if neural else PLAIN.format(rng.choice([0.5, 0.5, 0.4])),
        HELPERS.format(*rng.choices(STEPS, k=3)),
        rng.choice(list(READERS.values())),
        f"result(L,R) :- {rng.choice(LISTS)}, {rng.choice(FOLDS)}.",
        f"top(S) :- L = [{','.join(inputs)}], {rng.choice([*ENDS, *ENDS[:1] * 4])}.",
        rng.choice(EVIDENCE) if rng.random() < 0.25 else "",
    ]
    return "\n".join(lines).replace("read(", "get(").replace("(read,", "(get,")
