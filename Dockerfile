# docker build --target cpu .   the embedded engine, on a CPU (the default)
# docker build --target gpu .   the vLLM engine, on NVIDIA GPUs

FROM vllm/vllm-openai:v0.36.0 AS gpu
RUN --mount=target=/source \
    python3 -m pip install --no-cache-dir /source \
    && python3 -m pip uninstall --yes onnxruntime \
    && python3 -m pip install --no-cache-dir onnxruntime-gpu \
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

FROM python:3.11-slim AS cpu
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
