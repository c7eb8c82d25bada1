% When a car may turn left. One clause has a planted defect, which verify/driving_defect.props
% finds. rules/driving_left.pl is the same program without it.
nn(light, [Scene], Signal, [red, green, arrow, off])::light(Scene, Signal).
nn(oncoming, [Scene])::oncoming(Scene).
nn(obstacle, [Scene])::obstacle_left(Scene).

% A green arrow holds the oncoming traffic. The defect: this clause does not look for an obstacle.
turn_left(Scene) :- light(Scene, arrow).
turn_left(Scene) :- light(Scene, green), \+ oncoming(Scene), \+ obstacle_left(Scene).

query(turn_left(camera)).

% With networks that give every value the same probability:
% expect turn_left(camera) => 0.3125
