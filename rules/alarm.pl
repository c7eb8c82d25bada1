% A Bayesian network: Pearl's burglar alarm, with the numbers from Russell and Norvig.
0.001::burglary.
0.002::earthquake.

% A node's table is one clause for each state of its parents.
0.95::alarm :- burglary, earthquake.
0.94::alarm :- burglary, \+ earthquake.
0.29::alarm :- \+ burglary, earthquake.
0.001::alarm :- \+ burglary, \+ earthquake.

0.9::calls(john) :- alarm.
0.05::calls(john) :- \+ alarm.
0.7::calls(mary) :- alarm.
0.01::calls(mary) :- \+ alarm.

evidence(calls(john)).
evidence(calls(mary)).
query(burglary).
query(earthquake).

% expect burglary => 0.284172
% expect earthquake => 0.176067
