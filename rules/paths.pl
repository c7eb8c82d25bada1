% Can one town be reached from another, if each road is open only by chance?
% The roads form a bridge network, and run both ways, so the recursion has cycles.
0.9::road(home, mill).
0.9::road(home, ford).
0.9::road(mill, ford).
0.9::road(mill, market).
0.9::road(ford, market).

linked(X, Y) :- road(X, Y).
linked(X, Y) :- road(Y, X).

path(X, Y) :- linked(X, Y).
path(X, Y) :- linked(X, Z), path(Z, Y).

cut_off(Town) :- \+ path(home, Town).

query(path(home, market)).
query(cut_off(ford)).

% The bridge's reliability is 2p^2 + 2p^3 - 5p^4 + 2p^5.
% expect path(home,market) => 0.97848
% The direct road is shut, and so is the way by the mill: 0.1 * (1 - 0.9 * (1 - 0.1 * 0.19)).
% expect cut_off(ford) => 0.01171
