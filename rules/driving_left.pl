% When a car may turn left. rules/driving_defect.pl is the same program with a planted defect.
nn(light, [Scene], Signal, [red, green, arrow, off])::light(Scene, Signal).
nn(oncoming, [Scene])::oncoming(Scene).
nn(obstacle, [Scene])::obstacle_left(Scene).

% A green arrow holds the oncoming traffic.
turn_left(Scene) :- light(Scene, arrow), \+ obstacle_left(Scene).
turn_left(Scene) :- light(Scene, green), \+ oncoming(Scene), \+ obstacle_left(Scene).

query(turn_left(camera)).

% With networks that give every value the same probability:
% expect turn_left(camera) => 0.1875
