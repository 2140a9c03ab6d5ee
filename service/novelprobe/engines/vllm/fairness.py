"""Shares vLLM's seats, KV cache and steps among scopes, which it knows as cache salts."""

import time
from collections import defaultdict
from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler


class FairScheduler(Scheduler):
    _is_shared = False

    def schedule(self, *arguments: Any, **options: Any) -> Any:
        self._is_shared = len({each.cache_salt for each in self.requests.values()}) > 1
        if self._is_shared and self.waiting:
            self._put_lightest_first()
        return super().schedule(*arguments, **options)

    def _effective_long_prefill_threshold(self, requests: int) -> int:
        """Running prompts would otherwise take a whole step before any that waits is looked at."""
        if not (self._is_shared and self.scheduler_config.enable_chunked_prefill):
            return int(super()._effective_long_prefill_threshold(requests))
        prompts = sum(each.is_prefill_chunk for each in self.running)
        return int(max((self.max_num_scheduled_tokens - len(self.running)) // (max(prompts, 1) + 1), 1))

    def _put_lightest_first(self) -> None:
        loads: defaultdict[str | None, float] = defaultdict(float)
        for request in self.running:
            loads[request.cache_salt] += self._load(request)
        planned, ranks = loads.copy(), {}
        for request in self.waiting:
            ranks[request] = planned[request.cache_salt]
            planned[request.cache_salt] += self._load(request)
        queue = sorted(ranks, key=ranks.__getitem__)
        while True:
            # When the cache runs out, vLLM too preempts the last.
            self.running.sort(key=lambda each: loads[each.cache_salt])
            heaviest = loads[self.running[-1].cache_salt] if self.running else 0
            # The margin keeps rounding from making two equal scopes preempt each other.
            if self._fits(queue[0]) or heaviest <= 1.01 * (ranks[queue[0]] + self._load(queue[0])):
                break
            self._preempt_request(newest := self.running.pop(), time.monotonic())
            loads[newest.cache_salt] -= self._load(newest)
        self.waiting.remove_requests(queue)
        for request in reversed(queue):  # ahead of those that made room for them
            self.waiting.prepend_request(request)

    def _load(self, request: Any) -> float:
        """Its share of the seats, and of the cache."""
        return float(1 / self.max_num_active_reqs + request.num_tokens / self._capacity)

    def _fits(self, request: Any) -> bool:
        free = (1 - self.kv_cache_manager.usage) * self._capacity
        return bool(len(self.running) < self.max_num_active_reqs and request.num_tokens < free)

    @property
    def _capacity(self) -> int:
        return int((self.kv_cache_config.num_blocks - 1) * self.block_size)
