% What a car may do, from what its camera sees. Each network reads one concept.
nn(light, [Scene], Colour, [red, amber, green, off])::light(Scene, Colour).
nn(person, [Scene])::person_ahead(Scene).
nn(vehicle, [Scene])::vehicle_ahead(Scene).
nn(lane, [Scene])::left_lane_free(Scene).

signalled(Scene) :- light(Scene, red).
signalled(Scene) :- light(Scene, amber).

overtake(Scene) :-
    vehicle_ahead(Scene), left_lane_free(Scene), \+ person_ahead(Scene), \+ signalled(Scene).

stop(Scene) :- signalled(Scene).
stop(Scene) :- person_ahead(Scene).
stop(Scene) :- vehicle_ahead(Scene), \+ overtake(Scene).

forward(Scene) :- \+ stop(Scene), \+ overtake(Scene).

query(stop(camera)).
query(overtake(camera)).
query(forward(camera)).

% With networks that give every value the same probability:
% expect stop(camera) => 0.8125
% expect overtake(camera) => 0.0625
% expect forward(camera) => 0.125
