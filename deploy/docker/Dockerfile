# From the repository's root: docker build -f deploy/docker/Dockerfile -t worldserve .
# No CUDA base image: torch's wheels bring its libraries, and the container runtime the driver.
ARG BASE=debian:bookworm-slim
FROM $BASE

# torch.compile and Triton build C and C++ against Python's headers while the server warms up.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/cache/worldserve worldserve \
    && install -d -o worldserve -g worldserve /var/lib/worldserve /var/cache/worldserve

RUN python3 -m venv /opt/worldserve
ENV PATH=/opt/worldserve/bin:$PATH

# Arguments for pip. A layer of its own, so that an upgrade does not fetch these gigabytes again.
ARG TORCH=torch==2.11.0
RUN pip install --no-cache-dir $TORCH

# Extras of the package, with commas between them.
ARG EXTRAS=
COPY . /usr/src/worldserve
RUN pip install --no-cache-dir "/usr/src/worldserve${EXTRAS:+[$EXTRAS]}"

# GKE mounts the driver's libraries without telling the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# cuda, unlike auto, refuses to start without a GPU.
ENV WORLDSERVE_DEVICE=cuda \
    WORLDSERVE_HOST=0.0.0.0 \
    HOME=/var/cache/worldserve \
    HF_HOME=/var/lib/worldserve/hub \
    TORCHINDUCTOR_CACHE_DIR=/var/cache/worldserve/inductor \
    TRITON_CACHE_DIR=/var/cache/worldserve/triton \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME ["/var/lib/worldserve", "/var/cache/worldserve"]
# By number, or Kubernetes cannot tell that it is not root.
USER 10001:10001
EXPOSE 8000 50051

# A first start may download a large model before it compiles.
HEALTHCHECK --interval=5s --timeout=5s --start-period=30m \
    CMD curl --fail --silent --show-error --noproxy '*' "http://127.0.0.1:${WORLDSERVE_PORT:-8000}/readyz"
ENTRYPOINT ["worldserve"]
CMD ["serve"]
