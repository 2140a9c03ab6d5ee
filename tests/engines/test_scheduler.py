"""Which tokens go into a step of the embedded engine."""

from novelprobe.engines.protocol import Job
from novelprobe.engines.transformers.scheduler import Scheduler
from novelprobe.engines.transformers.sequence import Sequence


def next_step(scheduler, *arrivals):
    scheduler.waiting += [Sequence(Job(tuple(prompt))) for prompt in arrivals]
    chunks = scheduler.schedule()
    for chunk in chunks:
        chunk.sequence.finished = not chunk.sequence.remaining
    return [chunk.end - chunk.start for chunk in chunks]


def test_long_prompt_makes_way_for_a_short_one_and_then_takes_whole_steps():
    scheduler = Scheduler(capacity=4096, step_tokens=256, share_prefixes=True)
    assert next_step(scheduler, range(2000)) == [256]
    assert next_step(scheduler, range(5000, 5020)) == [64, 20]
    assert next_step(scheduler) == [256]


def test_a_crowd_of_short_prompts_does_not_starve_a_long_one():
    scheduler = Scheduler(capacity=4096, step_tokens=256, share_prefixes=True)
    crowd = (range(start, start + 30) for start in range(5000, 7000, 100))
    first, *others = next_step(scheduler, range(2000), *crowd)
    assert (first, sum(others)) == (64, 192)
