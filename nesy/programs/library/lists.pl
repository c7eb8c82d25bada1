% Lists. A name that starts with $ belongs to the library alone.

% On a whole list, '$nth' finds each item in one step, where recursion would table every suffix.
member(X, List) :- is_list(List), '$nth'(_, List, X).
member(X, List) :- \+ is_list(List), '$in'(X, List).
'$in'(X, [X|_]).
'$in'(X, [_|Rest]) :- '$in'(X, Rest).

% What length and '$nth' come to on a list whose cells depend on chance.
'$length'([], 0).
'$length'([_|Rest], Length) :- '$length'(Rest, Fewer), Length is Fewer + 1.
'$item'(0, [X|_], X).
'$item'(Index, [_|Rest], X) :- '$item'(Inner, Rest, X), Index is Inner + 1.

memberchk(X, List) :- is_list(List), once('$nth'(_, List, X)).
memberchk(X, List) :- \+ is_list(List), '$first'(X, List).
'$first'(X, [X|_]).
'$first'(X, [Other|Rest]) :- X \= Other, '$first'(X, Rest).

nth0(Index, List, X) :- is_list(List), '$nth'(Index, List, X).
nth0(Index, List, X) :- \+ is_list(List), nth0(Index, List, X, _).
nth1(Index, List, X) :- nth0(Index, ['$'|List], X), Index > 0.

nth0(0, [X|Rest], X, Rest).
nth0(Index, [First|List], X, [First|Rest]) :-
    (   var(Index), nth0(Inner, List, X, Rest), Index is Inner + 1
    ;   nonvar(Index), Index > 0, Inner is Index - 1, nth0(Inner, List, X, Rest)
    ).
nth1(Index, List, X, Rest) :- nth0(Index, ['$'|List], X, ['$'|Rest]), Index > 0.

append([], Back, Back).
append([X|Front], Back, [X|Whole]) :- append(Front, Back, Whole).

append([], []).
append([List|Lists], Whole) :- append(List, Rest, Whole), append(Lists, Rest).

prefix(Front, Whole) :- append(Front, _, Whole).
head([X|_], X).

last([X], X).
last([_, Next|Rest], X) :- last([Next|Rest], X).

nextto(X, Y, [X, Y|_]).
nextto(X, Y, [_|Rest]) :- nextto(X, Y, Rest).

select(X, [X|Rest], Rest).
select(X, [First|List], [First|Rest]) :- select(X, List, Rest).

select(Old, [Old|Rest], New, [New|Rest]).
select(Old, [First|List], New, [First|Changed]) :- select(Old, List, New, Changed).

selectchk(X, [X|Rest], Rest).
selectchk(X, [First|List], [First|Rest]) :- X \= First, selectchk(X, List, Rest).

selectchk(Old, [Old|Rest], New, [New|Rest]).
selectchk(Old, [First|List], New, [First|Changed]) :-
    Old \= First, selectchk(Old, List, New, Changed).

delete([], _, []).
delete([First|List], X, Kept) :- \+ First \= X, delete(List, X, Kept).
delete([First|List], X, [First|Kept]) :- First \= X, delete(List, X, Kept).

proper_length(List, Length) :- is_list(List), length(List, Length).

same_length([], []).
same_length([_|Xs], [_|Ys]) :- same_length(Xs, Ys).

reverse(List, Reversed) :- is_list(List), '$onto'(List, [], Reversed).
reverse(List, Reversed) :- \+ is_list(List), '$onto'(Reversed, [], List).
'$onto'([], Done, Done).
'$onto'([X|Rest], Done, Reversed) :- '$onto'(Rest, [X|Done], Reversed).

permutation(List, Shuffled) :- is_list(List), '$shuffle'(List, Shuffled).
permutation(List, Shuffled) :- \+ is_list(List), '$shuffle'(Shuffled, List).
'$shuffle'([], []).
'$shuffle'(List, [X|Shuffled]) :- select(X, List, Rest), '$shuffle'(Rest, Shuffled).

flatten(Nested, Flat) :- '$flatten'(Nested, [], Flat).
'$flatten'(X, After, [X|After]) :- var(X) ; X \= [], X \= [_|_].
'$flatten'(X, After, After) :- X == [].
'$flatten'(X, After, Flat) :-
    nonvar(X), X = [First|Rest], '$flatten'(Rest, After, Later), '$flatten'(First, Later, Flat).

numlist(High, High, [High]).
numlist(Low, High, [Low|Rest]) :- Low < High, Next is Low + 1, numlist(Next, High, Rest).

make_list(Length, X, List) :- '$repeat'(Length, X, List).
'$repeat'(0, _, []).
'$repeat'(Length, X, [X|Rest]) :- Length > 0, Fewer is Length - 1, '$repeat'(Fewer, X, Rest).

unzip([], [], []).
unzip([(X, Y)|Pairs], [X|Xs], [Y|Ys]) :- unzip(Pairs, Xs, Ys).
zip(Xs, Ys, Pairs) :- unzip(Pairs, Xs, Ys).

sum_list(Numbers, Sum) :- '$total'(Numbers, 0, Sum).
sumlist(Numbers, Sum) :- sum_list(Numbers, Sum).
'$total'([], Sum, Sum).
'$total'([X|Rest], Before, Sum) :- After is Before + X, '$total'(Rest, After, Sum).

max_list([X], X).
max_list([X, Y|Rest], Most) :- Larger is max(X, Y), max_list([Larger|Rest], Most).
min_list([X], X).
min_list([X, Y|Rest], Least) :- Smaller is min(X, Y), min_list([Smaller|Rest], Least).

% ProbLog puts the list first, and other Prologs put it second. Both work.
max_member(A, B) :- '$list_and_item'(A, B, List, X), msort(List, Sorted), last(Sorted, X).
min_member(A, B) :- '$list_and_item'(A, B, List, X), msort(List, [X|_]).
'$list_and_item'(A, B, A, B) :- is_list(A).
'$list_and_item'(A, B, B, A) :- \+ is_list(A).

is_set(List) :- is_list(List), sort(List, Set), same_length(List, Set).

list_to_set(List, Set) :- '$unseen'(List, [], Set).
'$unseen'([], _, []).
'$unseen'([X|Rest], Seen, Set) :-
    (   member(Old, Seen), Old == X
    ->  '$unseen'(Rest, Seen, Set)
    ;   Set = [X|Others], '$unseen'(Rest, [X|Seen], Others)
    ).

subset([], _).
subset([X|Rest], Set) :- memberchk(X, Set), subset(Rest, Set).

intersection([], _, []).
intersection([X|Rest], Set, Both) :-
    (memberchk(X, Set) -> Both = [X|Others] ; Both = Others), intersection(Rest, Set, Others).

subtract([], _, []).
subtract([X|Rest], Set, Only) :-
    (memberchk(X, Set) -> Only = Others ; Only = [X|Others]), subtract(Rest, Set, Others).

union(One, Other, Either) :- subtract(One, Other, Only), append(Only, Other, Either).

enum_groups(Pairs, Key, Values) :-
    unzip(Pairs, Keys, _), list_to_set(Keys, Distinct), member(Key, Distinct),
    findall(Value, member((Key, Value), Pairs), Values).
enum_groups(Keys, Items, Key, Values) :- zip(Keys, Items, Pairs), enum_groups(Pairs, Key, Values).

% One random item of a list, and the rest. Calls with the same Id and list make the same choice.
select_uniform(Id, Items, X, Rest) :-
    length(Items, Count), make_list(Count, 1, Weights), select_weighted(Id, Weights, Items, X, Rest).
select_weighted(Id, Pairs, X, Rest) :-
    unzip(Pairs, Weights, Items), select_weighted(Id, Weights, Items, X, Rest).
select_weighted(Id, Weights, Items, X, Rest) :- '$draw'(Id-Weights-Items, Weights, Items, X, Rest).
'$draw'(Call, [Weight|Weights], [First|Others], X, Rest) :-
    sum_list([Weight|Weights], Total), Total > 0, Share is Weight / Total,
    (   '$stops'(Call, Share, Others), X = First, Rest = Others
    ;   \+ '$stops'(Call, Share, Others), Rest = [First|Later],
        '$draw'(Call, Weights, Others, X, Later)
    ).
Share::'$stops'(_Call, Share, _Others).
