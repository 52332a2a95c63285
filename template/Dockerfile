# docker build --tag my-topology:1 .
# Add `--build-context rainband="SOURCE"` to that, since rainband is a path dependency.
FROM rust:1-bookworm AS build
COPY --from=rainband [".", "SOURCE"]
WORKDIR /src/my-topology
COPY . .
RUN cargo build --release

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home topology \
    && install -d -o topology /var/cache/topology
ENV RAINBAND_STATE_DIR=/var/cache/topology
COPY --from=build /src/my-topology/target/release/my-topology /usr/local/bin/topology
USER 10001
ENTRYPOINT ["topology"]
