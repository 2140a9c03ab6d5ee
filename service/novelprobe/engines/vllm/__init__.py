"""The vLLM engine. It leans on private interfaces, so the version is pinned."""
