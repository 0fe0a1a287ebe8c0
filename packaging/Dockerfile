# From the repository's root: docker build -f packaging/Dockerfile -t npud .
FROM debian:12-slim AS build
COPY packaging/libraries.txt /
RUN apt-get update && xargs -a /libraries.txt apt-get install -y --no-install-recommends \
    cmake dpkg-dev file g++ ninja-build pkg-config protobuf-compiler protobuf-compiler-grpc python3
COPY . /source
RUN cmake -S /source -B /build -G Ninja && cmake --build /build --parallel "$(nproc)" --target package

FROM debian:12-slim
COPY --from=build /build/npud_*.deb /tmp/
# The number is fixed, because the host's folders have to belong to it.
RUN useradd --uid 1778 --user-group --home-dir /var/lib/npud --shell /usr/sbin/nologin npud && \
    apt-get update && apt-get install -y --no-install-recommends /tmp/npud_*.deb && \
    rm -rf /tmp/npud_*.deb /var/lib/apt/lists/* && install -d -o npud /run/npud /var/lib/npud
USER 1778
EXPOSE 1778
ENTRYPOINT ["npud", "--state-dir=/var/lib/npud"]
