FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
COPY --from=build /out/bin/toposched /usr/local/bin/toposched
USER 65532:65532
ENTRYPOINT ["toposched"]
CMD ["serve"]
