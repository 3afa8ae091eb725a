# docker build -t hboned .
# docker build -t hboned --build-context boringssl=PREFIX --build-arg BORINGSSL_VERSION=NAME .
ARG BASE=docker.io/library/debian:12-slim

# Stands in for the named context. It holds no BoringSSL, so Debian's is linked.
FROM scratch AS boringssl
COPY LICENSE /

FROM ${BASE} AS build
WORKDIR /source
COPY deps.mk ./
COPY packaging/install-packages.sh packaging/
RUN apt-get -q update && apt-get -q install -y --no-install-recommends make ca-certificates && \
    packaging/install-packages.sh $(make -s -f deps.mk packages deb)
COPY --from=boringssl / /opt/boringssl/
COPY . .
ARG BORINGSSL_VERSION
RUN if [ -d /opt/boringssl/include ]; then export BORINGSSL=/opt/boringssl; fi && \
    make -s -j"$(nproc)" && packaging/image-root.sh build/hboned /image

FROM scratch
ARG VERSION=0.1.0
ARG REVISION=unknown
LABEL org.opencontainers.image.title="hboned" \
      org.opencontainers.image.description="An HBONE tunnel proxy that replaces Istio's ztunnel" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}"
COPY --from=build /image/ /
# The release of Istio whose ztunnel this stands for, as istiod and istioctl are told.
ARG ISTIO_VERSION=1.32.0
ENV PATH=/usr/local/bin ISTIO_META_ISTIO_VERSION=${ISTIO_VERSION}
# The chart mounts the token and the roots where paths relative to / find them.
WORKDIR /
ENTRYPOINT ["/usr/local/bin/hboned"]
