# One image for CPU and GPU hosts. Build it from the repository's root:
#   docker build -f deploy/docker/Dockerfile -t understory:local .

ARG BASE=debian:bookworm-slim

FROM ${BASE} AS certified
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*

FROM certified AS build
RUN apt-get update && apt-get install --yes --no-install-recommends curl
WORKDIR /src
COPY . .
# "source" compiles the checkout. "prebuilt" takes the archive that `./dev package` left in dist/.
ARG ARCHIVE=source
# What `understory --version` reports, since .git is not copied.
ARG UNDERSTORY_COMMIT=unknown
RUN --mount=type=cache,target=/root/.cache/understory \
    if [ "$ARCHIVE" != prebuilt ]; then ./dev package archive && ./dev bazel shutdown; fi
RUN mkdir /opt/understory \
    && tar --extract --file dist/understory-server.tar.gz --strip-components 1 --directory /opt/understory

FROM certified
LABEL org.opencontainers.image.title="Understory" \
      org.opencontainers.image.description="Scores and explains rows with tree ensembles, over gRPC and HTTP" \
      com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
COPY --from=build /opt/understory /opt/understory
# Mount your own models over the demo.
COPY --from=build /opt/understory/demo/repository /models
# CUDA's runtime is linked in, and the host mounts the driver. GKE puts it in /usr/local/nvidia, and
# does not tell the loader.
ENV PATH=/opt/understory/bin:/usr/local/bin:/usr/bin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# As variables, since SageMaker replaces the command with `serve` alone. The server finds the models
# in /models, or where a platform mounts them.
ENV UNDERSTORY_LISTEN=0.0.0.0:50051 \
    UNDERSTORY_HTTP=0.0.0.0:8080 \
    UNDERSTORY_METRICS=0.0.0.0:9464
USER 65532:65532
EXPOSE 50051 8080 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["understory", "health"]
ENTRYPOINT ["understory"]
CMD ["serve"]
