"""A binary heap of numbered items, whose priorities can change. The highest comes first."""

from nesy.compilers.native.state import Int32s, Int64s, State


class Heap(State):
    """`heap` counts from 1, so that an item's `place` is 0 while it is outside."""

    heap: Int32s
    heap_size: int
    place: Int32s
    priority: Int64s

    def __init__(self, items: int) -> None:
        super().__init__()
        self.allocate(items + 1, "heap", "place", "priority")


def push(s: Heap, item: int) -> None:
    """Add the item or, if it is there, take note that its priority has risen."""
    heap, place, priority = s.heap, s.place, s.priority
    at = place[item]
    if at == 0:
        s.heap_size += 1
        at = s.heap_size
    while at > 1 and priority[heap[at >> 1]] < priority[item]:
        heap[at] = heap[at >> 1]
        place[heap[at]] = at
        at >>= 1
    heap[at] = item
    place[item] = at


def sink(s: Heap, item: int) -> None:
    """Take note that the priority of an item in the heap has fallen."""
    heap, place, priority = s.heap, s.place, s.priority
    at = place[item]
    while 2 * at <= s.heap_size:
        child = 2 * at
        if child < s.heap_size and priority[heap[child + 1]] > priority[heap[child]]:
            child += 1
        if priority[heap[child]] <= priority[item]:
            break
        heap[at] = heap[child]
        place[heap[at]] = at
        at = child
    heap[at] = item
    place[item] = at


def pop(s: Heap) -> int:
    first, last = s.heap[1], s.heap[s.heap_size]
    s.heap_size -= 1
    s.place[last] = 1
    sink(s, last)
    s.place[first] = 0
    s.ticks += 8
    return first
