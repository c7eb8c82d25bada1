% Is a 4 x 4 grid of handwritten digits a solved sudoku? grid(R, C) is grid[:, R, C] of the input.
nn(reader, [Image], Digit, [1, 2, 3, 4])::digit(Image, Digit).

cell(Row, Column) :- between(0, 3, Row), between(0, 3, Column).

related(Row, _, Row, _).
related(_, Column, _, Column).
related(R1, C1, R2, C2) :- R1 // 2 =:= R2 // 2, C1 // 2 =:= C2 // 2.

% Saying what may not happen grounds in a few hundred steps. Listing the solutions would not scale.
clash :-
    cell(R1, C1), cell(R2, C2), (R1, C1) @< (R2, C2), related(R1, C1, R2, C2),
    digit(grid(R1, C1), Digit), digit(grid(R2, C2), Digit).

solved :- \+ clash.

query(solved).

% With a network that gives every value the same probability: 288 solutions among 4^16 grids.
% expect solved => 6.70552e-08
