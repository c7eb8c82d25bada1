% The value of a handwritten formula such as 7 - 2 * 3, with one image for each symbol.
nn(digits, [Image], Digit, [0,1,2,3,4,5,6,7,8,9])::digit(Image, Digit).
nn(operators, [Image], Operator, [+, -, *, /])::operator(Image, Operator).

% The formula is read from the left. Sum has the finished terms, and Term the one under way.
formula([First|Images], Value) :- digit(First, Digit), rest(Images, 0, Digit, Value).

rest([], Sum, Term, Value) :- Value is Sum + Term.
rest([Sign, Next|Images], Sum, Term, Value) :-
    operator(Sign, Operator), digit(Next, Digit),
    step(Operator, Digit, Sum, Term, NewSum, NewTerm),
    rest(Images, NewSum, NewTerm, Value).

step(+, Digit, Sum, Term, NewSum, Digit) :- NewSum is Sum + Term.
step(-, Digit, Sum, Term, NewSum, NewTerm) :- NewSum is Sum + Term, NewTerm is -Digit.
step(*, Digit, Sum, Term, Sum, NewTerm) :- NewTerm is Term * Digit.
% A division by zero has no value, so the model abstains there.
step(/, Digit, Sum, Term, Sum, NewTerm) :- Digit > 0, NewTerm is Term / Digit.

% x(I) is the I-th image of the input x. Train with 'formula([x(0), x(1), x(2)], Value)'.
is_nine :- formula([x(0), x(1), x(2)], Value), Value =:= 9.
has_value :- formula([x(0), x(1), x(2)], _).
query(is_nine).
query(has_value).

% With networks that give every value the same probability. Of the 400 formulas, 10 sums,
% 1 difference, 3 products and 1 quotient make 9, and 10 divide by zero.
% expect is_nine => 0.0375
% expect has_value => 0.975
