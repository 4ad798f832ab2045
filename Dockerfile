# The same image as `make image` builds without Docker.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN --mount=type=cache,target=/root/.cache/go-build \
    make image-programs PLATFORMS=$TARGETOS/$TARGETARCH VERSION=$VERSION

FROM scratch
ARG TARGETOS TARGETARCH VERSION=devel
LABEL org.opencontainers.image.title=muster \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /src/LICENSE /src/.cache/image/$TARGETOS/$TARGETARCH/ /
USER 65532:65532
ENTRYPOINT ["/muster-scheduler"]
