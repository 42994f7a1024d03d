# From the top of a clone: docker build --file deploy/Dockerfile --tag fencepost .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path crates/fencepost-cli --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/fencepost /usr/local/bin/fencepost
USER 65534:65534
ENTRYPOINT ["fencepost"]
