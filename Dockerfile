# docker build -t tilecast .                    with CUDA 13; uses the CPU on a host with no GPU
# docker build -t tilecast:cpu --target cpu .   without CuPy

ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build-cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY kernels kernels
COPY service service
RUN python3 -m venv /opt/tilecast \
    && /opt/tilecast/bin/pip install --only-binary :all: -c constraints.txt .

FROM build-cpu AS build-gpu
# cuda13 needs driver 580 or later on the host, and cuda12 needs 525.
ARG CUDA=cuda13
RUN /opt/tilecast/bin/pip install --only-binary :all: -c constraints.txt ".[${CUDA}]"

FROM ${BASE} AS runtime
# /tmp is the only folder that is written, so the root may be read-only.
ENV PATH=/opt/tilecast/bin:$PATH \
    HOME=/tmp \
    CUPY_CACHE_DIR=/tmp/cupy \
    TILECAST_HOST=0.0.0.0 \
    TILECAST_PORT=8000
RUN useradd --uid 10001 --no-log-init --home-dir /tmp tilecast
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python3", "-c", \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['TILECAST_PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tilecast"]
CMD ["serve"]

FROM runtime AS cpu
COPY --from=build-cpu /opt/tilecast /opt/tilecast

# NVIDIA_VISIBLE_DEVICES is left unset, or a pod that asked for no GPU would see them all.
FROM runtime AS gpu
# GKE mounts the driver here, and does not tell the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build-gpu /opt/tilecast /opt/tilecast
