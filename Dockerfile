# docker build --target cpu .   the embedded engine, on a CPU (the default)
# docker build --target gpu .   the vLLM engine, on NVIDIA GPUs

FROM vllm/vllm-openai:v0.36.0 AS gpu
# Only uv follows the base image's overrides; pip would downgrade its NCCL.
RUN --mount=target=/source \
    uv pip install --system --no-cache /source \
    && useradd --uid 10001 --home-dir /data --create-home novelprobe
ENV HOME=/data NOVELPROBE_HOST=0.0.0.0 NOVELPROBE_ENGINE=vllm VLLM_NO_USAGE_STATS=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30m \
    CMD ["python3", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["novelprobe"]
CMD ["serve"]

FROM python:3.14-slim AS cpu
# Numba's loops share torch's threads only where the system has OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists
RUN --mount=target=/source \
    pip install --no-cache-dir --no-deps --index-url https://download.pytorch.org/whl/cpu --constraint /source/constraints.txt torch \
    && pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && useradd --uid 10001 --home-dir /data --create-home novelprobe
ENV HOME=/data NOVELPROBE_HOST=0.0.0.0
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=10m \
    CMD ["python3", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["novelprobe"]
CMD ["serve"]
