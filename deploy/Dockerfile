# Build from the repository's root: docker build -f deploy/Dockerfile .
# `make image` makes the same image without a container engine.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs README.md ./
COPY proto proto
COPY src src
RUN cargo build --release --locked --bin cistern

FROM debian:trixie-slim
COPY deploy/image/packages.txt /tmp/
# Ganesha comes from the backports. Before version 9 it fails the calls of new kernels that ask for directory delegations.
RUN sed -i "s/ trixie-updates/& trixie-backports/" /etc/apt/sources.list.d/debian.sources \
 && apt-get update \
 && xargs apt-get install -y --no-install-recommends </tmp/packages.txt \
 && ln -sf /proc/self/mounts /etc/mtab \
 && rm -rf /var/lib/apt/lists/* /tmp/packages.txt
COPY deploy/image/etc/ /etc/
COPY deploy/image/sbin/ /usr/sbin/
COPY --from=build /src/target/release/cistern /usr/local/bin/cistern
ENTRYPOINT ["cistern"]
