# One image for the head, the workers, jobs and the service. From the repository's root:
#
#   docker build -f cluster/Dockerfile -t REGISTRY/dcbm:0.3.0 .
#
# PyTorch's Linux wheels bring their own CUDA libraries, so a GPU host needs only NVIDIA's container toolkit, and
# a driver of version 580 or later.
FROM python:3.11-slim-bookworm

# `ray up` needs rsync and ssh, `ray exec --tmux` tmux, and KubeRay's probes wget. torch compiles some GPU kernels
# on first use, with gcc.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client rsync tmux wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

COPY pyproject.toml README.md LICENSE /opt/dcbm/
COPY dcbm /opt/dcbm/dcbm
RUN pip install --no-cache-dir /opt/dcbm

USER 1000
WORKDIR /home/ray
# `ray up` mounts its token here. Docker would make the folder root's.
RUN mkdir .ray
COPY tune tune

# `ray up` takes HOME from the image, and /root if it has none. GKE mounts the driver under /usr/local/nvidia.
ENV HOME=/home/ray \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_worker_niceness=0

CMD ["dcbm", "--help"]
