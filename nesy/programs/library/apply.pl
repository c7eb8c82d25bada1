
% Calling a goal on each item of a list.

maplist(_, []).
maplist(Goal, [A|As]) :- call(Goal, A), maplist(Goal, As).
maplist(_, [], []).
maplist(Goal, [A|As], [B|Bs]) :- call(Goal, A, B), maplist(Goal, As, Bs).
maplist(_, [], [], []).
maplist(Goal, [A|As], [B|Bs], [C|Cs]) :- call(Goal, A, B, C), maplist(Goal, As, Bs, Cs).
maplist(_, [], [], [], []).
maplist(Goal, [A|As], [B|Bs], [C|Cs], [D|Ds]) :-
    call(Goal, A, B, C, D), maplist(Goal, As, Bs, Cs, Ds).

include(Goal, List, Passed) :- partition(Goal, List, Passed, _).
exclude(Goal, List, Failed) :- partition(Goal, List, _, Failed).

partition(_, [], [], []).
partition(Goal, [X|Xs], [X|Passed], Failed) :- call(Goal, X), partition(Goal, Xs, Passed, Failed).
partition(Goal, [X|Xs], Passed, [X|Failed]) :-
    \+ call(Goal, X), partition(Goal, Xs, Passed, Failed).

partition(_, [], [], [], []).
partition(Goal, [X|Xs], Less, Equal, More) :-
    call(Goal, X, Order),
    (   Order = (<), Less = [X|Ls], Equal = Es, More = Ms
    ;   Order = (=), Less = Ls, Equal = [X|Es], More = Ms
    ;   Order = (>), Less = Ls, Equal = Es, More = [X|Ms]
    ),
    partition(Goal, Xs, Ls, Es, Ms).

convlist(_, [], []).
convlist(Goal, [X|Xs], [Y|Ys]) :- call(Goal, X, Y), convlist(Goal, Xs, Ys).
convlist(Goal, [X|Xs], Ys) :- \+ call(Goal, X, _), convlist(Goal, Xs, Ys).

foldl(_, [], End, End).
foldl(Goal, [A|As], Now, End) :- call(Goal, A, Now, Next), foldl(Goal, As, Next, End).
foldl(_, [], [], End, End).
foldl(Goal, [A|As], [B|Bs], Now, End) :- call(Goal, A, B, Now, Next), foldl(Goal, As, Bs, Next, End).
foldl(_, [], [], [], End, End).
foldl(Goal, [A|As], [B|Bs], [C|Cs], Now, End) :-
    call(Goal, A, B, C, Now, Next), foldl(Goal, As, Bs, Cs, Next, End).
foldl(_, [], [], [], [], End, End).
foldl(Goal, [A|As], [B|Bs], [C|Cs], [D|Ds], Now, End) :-
    call(Goal, A, B, C, D, Now, Next), foldl(Goal, As, Bs, Cs, Ds, Next, End).

% As in ProbLog, the first value is not among the results.
scanl(_, [], _, []).
scanl(Goal, [A|As], Now, [Next|Later]) :- call(Goal, A, Now, Next), scanl(Goal, As, Next, Later).
scanl(_, [], [], _, []).
scanl(Goal, [A|As], [B|Bs], Now, [Next|Later]) :-
    call(Goal, A, B, Now, Next), scanl(Goal, As, Bs, Next, Later).
scanl(_, [], [], [], _, []).
scanl(Goal, [A|As], [B|Bs], [C|Cs], Now, [Next|Later]) :-
    call(Goal, A, B, C, Now, Next), scanl(Goal, As, Bs, Cs, Next, Later).
scanl(_, [], [], [], [], _, []).
scanl(Goal, [A|As], [B|Bs], [C|Cs], [D|Ds], Now, [Next|Later]) :-
    call(Goal, A, B, C, D, Now, Next), scanl(Goal, As, Bs, Cs, Ds, Next, Later).
