FROM rust:1.95-slim AS build
WORKDIR /source
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked --package larch-scheduler \
    && helm/image-root target/release/larch /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["larch"]
CMD ["run"]
