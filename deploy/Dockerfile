# From the top of the repository: docker build --file deploy/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/handclasp /handclasp
ENTRYPOINT ["/handclasp"]
