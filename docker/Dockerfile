# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t hoplane .
#   docker build -f docker/Dockerfile --target cuda -t hoplane:cuda .

FROM debian:bookworm-slim AS base
# Debian's mirrors keep only the newest version of a package, so none can be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home hoplane \
    && install --directory --owner hoplane --mode 700 /state \
    && install --directory --owner hoplane /bundles
ENV PATH=/opt/hoplane/bin:$PATH \
    HOPLANE_HOST=0.0.0.0 \
    HOPLANE_PORT=8000 \
    HOPLANE_STATE_DIR=/state \
    NUMBA_CACHE_DIR=/state/.kernels/cpu \
    TRITON_CACHE_DIR=/state/.kernels/cuda
WORKDIR /bundles
VOLUME /state
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=300s \
    CMD ["python3", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['HOPLANE_PORT'])); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["hoplane"]
CMD ["--help"]

FROM base AS installer
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --no-cache-dir uv==0.14.0 \
    && python3 -m venv --without-pip /opt/hoplane
ENV UV_PYTHON=/opt/hoplane/bin/python UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
COPY . /source

FROM installer AS cpu-packages
RUN /opt/uv/bin/uv pip install --constraint /source/constraints.txt --torch-backend cpu /source

FROM installer AS cuda-packages
RUN /opt/uv/bin/uv pip install --constraint /source/constraints.txt /source

# torch's wheels bring CUDA's libraries, and the container runtime brings the driver.
FROM base AS cuda
# Triton compiles its launcher when it first runs.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-packages /opt/hoplane /opt/hoplane
USER 10001

FROM base AS cpu
COPY --from=cpu-packages /opt/hoplane /opt/hoplane
USER 10001
