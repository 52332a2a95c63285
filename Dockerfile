FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin topology

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home topology \
    && install -d -o topology /var/cache/topology
ENV RAINBAND_STATE_DIR=/var/cache/topology
COPY --from=build /src/target/release/topology /usr/local/bin/
USER 10001
ENTRYPOINT ["topology"]
