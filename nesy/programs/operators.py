"""Prolog's operators. Each has a priority, and the highest that each operand may have."""

_INFIX = {
    (1200, "xfx"): ":- <- -->",
    (1100, "xfy"): "; |",
    (1050, "xfy"): "-> *->",
    (1000, "xfy"): ",",
    (975, "xfx"): "::",
    (700, "xfx"): r"= \= == \== @< @> @=< @>= =.. is =:= =\= < > =< >= =@= \=@= ~",
    (600, "xfy"): ":",
    (500, "yfx"): r"+ - /\ \/ xor # ><",
    (400, "yfx"): "* / // mod rem div << >>",
    (200, "xfx"): "**",
    (200, "xfy"): "^",
}
INFIX = {
    name: (priority, priority - (kind[0] == "x"), priority - (kind[2] == "x"))
    for (priority, kind), names in _INFIX.items()
    for name in names.split()
}
PREFIX = {
    **dict.fromkeys([":-", "?-"], (1200, 1199)),
    **dict.fromkeys(["dynamic", "discontiguous", "table"], (1150, 1149)),
    **dict.fromkeys(["\\+", "not"], (900, 900)),
    **dict.fromkeys(["-", "+", "\\"], (200, 200)),
}
SYMBOLS = r"[-+*/\\^<>=~:.?@#&$]+"
