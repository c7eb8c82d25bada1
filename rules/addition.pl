% Adding handwritten numbers. A network reads each image as a digit.
nn(reader, [Image], Digit, [0,1,2,3,4,5,6,7,8,9])::digit(Image, Digit).

% One digit each.
add(A, B, Sum) :- digit(A, X), digit(B, Y), Sum is X + Y.

% Any length. Lists run from the units up, and the sum has one digit more.
add_digits([], [], Carry, [Carry]).
add_digits([A|As], [B|Bs], Carry, [Digit|Digits]) :-
    digit(A, X), digit(B, Y),
    Digit is (X + Y + Carry) mod 10, Next is (X + Y + Carry) // 10,
    add_digits(As, Bs, Next, Digits).

% a(I) is the I-th image of the input a.
add_numbers(Length, Sum) :-
    Last is Length - 1,
    findall(a(I), between(0, Last, I), As),
    findall(b(I), between(0, Last, I), Bs),
    add_digits(As, Bs, 0, Sum).

query(add(a, b, _)).

% With a network that gives every value the same probability:
% expect add(a,b,0) => 0.01
% expect add(a,b,9) => 0.1
% expect add(a,b,14) => 0.05
