"""Which tokens go into a step of the embedded engine."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.engines.transformers.scheduler import Scheduler
from novelprobe.engines.transformers.sequence import Sequence
from novelprobe.engines.transformers.shares import StepSize


def next_step(scheduler, *arrivals):
    scheduler.waiting += [Sequence(Job(tuple(prompt))) for prompt in arrivals]
    chunks = scheduler.schedule()
    for chunk in chunks:
        chunk.sequence.finished = not chunk.sequence.remaining
    return [chunk.end - chunk.start for chunk in chunks]


def test_long_prompt_makes_way_for_a_short_one_and_then_takes_whole_steps():
    scheduler = Scheduler(capacity=4096, step=StepSize(256), is_batched=True)
    assert next_step(scheduler, range(2000)) == [256]
    assert next_step(scheduler, range(5000, 5020)) == [64, 20]
    assert next_step(scheduler) == [256]


def test_a_crowd_of_short_prompts_does_not_starve_a_long_one():
    scheduler = Scheduler(capacity=4096, step=StepSize(256), is_batched=True)
    crowd = (range(start, start + 30) for start in range(5000, 7000, 100))
    first, *others = next_step(scheduler, range(2000), *crowd)
    assert (first, sum(others)) == (64, 192)


def test_steps_hold_fewer_tokens_as_a_context_grows():
    scheduler = Scheduler(capacity=4096, step=StepSize(256, context_per_unit=512), is_batched=True)
    sizes = next_step(scheduler, range(2000)) + [next_step(scheduler)[0] for _ in range(6)]
    assert sizes == [256, 256, 128, 128, 128, 128, 85]


def answers(scope, count, prompt=4, length=1000):
    return [Sequence(Job((each,) * prompt, Sampling(length), scope=scope)) for each in range(1, count + 1)]


def write(scheduler):
    """One step of a model that repeats itself now and then. Returns each scope's tokens in it."""
    sizes = Counter()
    for chunk in scheduler.schedule():
        sequence = chunk.sequence
        sizes[sequence.job.scope] += chunk.size
        if chunk.read_positions:
            sequence.next_read += 1
            sequence.tokens.append(len(sequence.tokens) % 3)
            sequence.finished = (
                len(sequence.tokens) == len(sequence.job.prompt) + sequence.job.sampling.max_tokens
            )
    return sizes


def test_a_flood_takes_turns_in_small_steps_while_another_scope_is_served():
    scheduler = Scheduler(capacity=1 << 14, step=StepSize(256, 12), is_batched=True)
    scheduler.waiting += (flood := answers("flood", 144))
    assert [write(scheduler) for _ in range(6)][-1] == {"flood": 128}
    scheduler.waiting += answers("other", 1, prompt=30, length=12)
    before = [len(each.tokens) for each in flood]
    assert write(scheduler) == {"other": 30, "flood": 30}
    assert [write(scheduler) for _ in range(11)] == [{"other": 1, "flood": 12}] * 11
    assert sum(len(each.tokens) > length for each, length in zip(flood, before, strict=True)) == 128
    assert write(scheduler) == {"flood": 128}


def test_a_scope_that_fills_the_cache_gives_up_room_to_another():
    scheduler = Scheduler(capacity=1000, step=StepSize(256, 16), is_batched=True)
    scheduler.waiting += answers("flood", 9, prompt=230)
    for _ in range(8):
        write(scheduler)
    scheduler.waiting += answers("other", 1, prompt=100)
    assert write(scheduler)["other"] == 16


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 5), st.integers(1, 40), st.integers(1, 20))))
def test_every_answer_ends_and_gives_its_slots_back(requests):
    scheduler = Scheduler(capacity=60, step=StepSize(16, 16), is_batched=True)
    for request in requests[:8]:
        scheduler.waiting += answers(*request)
        assert write(scheduler).total() <= 16
    for _ in range(5000):
        if not write(scheduler):
            break
    assert (scheduler.waiting, scheduler.running, scheduler.tree.available) == ([], [], 60)
