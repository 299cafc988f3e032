# One image for the head, the workers, jobs and the service. From the repository's root:
#
#   docker build -f cluster/Dockerfile -t REGISTRY/dcbm:0.1.0 .
#
# PyTorch's Linux wheels bring their own CUDA libraries, so a GPU host needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim-bookworm

# `ray up` needs rsync and ssh, `ray exec --tmux` tmux, and KubeRay's probes wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client rsync tmux wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

COPY pyproject.toml README.md LICENSE /opt/dcbm/
COPY dcbm /opt/dcbm/dcbm
RUN pip install --no-cache-dir /opt/dcbm

USER 1000
WORKDIR /home/ray
COPY tune tune

ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_worker_niceness=0

CMD ["dcbm", "--help"]
