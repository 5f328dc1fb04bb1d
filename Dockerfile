# The examples and a test workload, for kind and for Compose. By default they are compiled here, which works on any host.
# `--target prebuilt` takes Linux binaries from dist/ instead.
ARG RUNTIME_IMAGE=debian:trixie-slim
ARG BUILDER_IMAGE=rust:1.95-trixie

FROM ${RUNTIME_IMAGE} AS runtime
USER 65532

# Before the builder, because Docker without BuildKit runs every stage up to its target.
FROM runtime AS prebuilt
COPY dist/ /usr/local/bin/

FROM ${BUILDER_IMAGE} AS builder
WORKDIR /source
COPY . .
RUN cargo build --locked --release --features local,postgres,sqlite \
        --example member --example counter --example bank --example compose && \
    cargo build --locked --release -p integration --bin busy

FROM runtime AS compiled
COPY --from=builder /source/target/release/examples/member /source/target/release/examples/counter \
    /source/target/release/examples/bank /source/target/release/examples/compose \
    /source/target/release/busy /usr/local/bin/
