"""Sound bounds on a probability, while each concept's probability stays in an interval."""
