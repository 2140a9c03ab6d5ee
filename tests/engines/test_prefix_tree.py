"""The KV cache's slots, against a plain record of what each one holds."""

from hypothesis import given
from hypothesis import strategies as st

from novelprobe.engines.transformers.prefix_tree import PrefixTree

CAPACITY = 12
prompts = st.tuples(st.sampled_from("ab"), st.lists(st.integers(0, 2), min_size=1, max_size=5))


def fill(tree, tokens, scope="a"):
    path = []
    for token in tokens:
        tree.extend(path, scope, token)
    return path


@given(st.lists(prompts | st.integers(0, 3), max_size=40))
def test_a_slot_is_reused_only_for_its_own_prefix_and_never_taken_while_in_use(steps):
    tree, holds, running = PrefixTree(CAPACITY), {}, []
    for step in steps:
        if isinstance(step, int):
            if running:
                tree.release(running.pop(step % len(running))[0])
        elif len(step[1]) <= tree.available:
            path, prefixes = [], [(step[0], *step[1][: at + 1]) for at in range(len(step[1]))]
            for prefix in prefixes:
                if not tree.reuse(path, step[0], prefix[-1]):
                    tree.extend(path, step[0], prefix[-1])
                    holds[path[-1]] = prefix
            running.append((path, prefixes))
        assert all([holds[slot] for slot in path] == prefixes for path, prefixes in running)
        assert tree.available == CAPACITY - len({slot for path, _ in running for slot in path})


def test_the_least_recently_used_prompt_loses_its_end_first():
    tree = PrefixTree(6)
    for tokens in ([1, 2, 3], [4, 5, 6], [1, 2, 3], [7]):
        tree.release(fill(tree, tokens))

    def cached(tokens):
        path = []
        return sum(tree.reuse(path, "a", token) for token in tokens)

    assert (cached([1, 2, 3]), cached([4, 5, 6])) == (3, 2)
