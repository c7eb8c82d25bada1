% Kinship from old records, some of which are in doubt.
parent(ada, ben).
0.8::parent(ada, cleo).
% Dan had one of these two as his parent, or neither.
0.6::parent(ben, dan); 0.3::parent(cleo, dan).
0.9::parent(cleo, eve).

ancestor(X, Y) :- parent(X, Y).
ancestor(X, Y) :- parent(X, Z), ancestor(Z, Y).

sibling(X, Y) :- parent(P, X), parent(P, Y), X \= Y.
cousin(X, Y) :- parent(P, X), parent(Q, Y), sibling(P, Q).

children(X, Count) :- findall(Child, parent(X, Child), Children), length(Children, Count).

query(ancestor(ada, dan)).
query(sibling(dan, eve)).
query(cousin(dan, eve)).
query(children(cleo, _)).

% expect ancestor(ada,dan) => 0.84
% expect sibling(dan,eve) => 0.27
% expect cousin(dan,eve) => 0.432
% expect children(cleo,0) => 0.07
% expect children(cleo,1) => 0.66
% expect children(cleo,2) => 0.27
