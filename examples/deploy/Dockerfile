# From the root of the checkout:
#   docker build -f examples/deploy/Dockerfile -t reasoning-sidecar:0.1.0 .
#   docker run -p 127.0.0.1:8080:8080 -e SIDECAR_UPSTREAM=http://ENGINE:30000 reasoning-sidecar:0.1.0

FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY grammars grammars
COPY rules rules
COPY sidecar sidecar
RUN python -m venv /opt/reasoning-sidecar && /opt/reasoning-sidecar/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/reasoning-sidecar /opt/reasoning-sidecar
# A container's loopback is its own, so here the sidecar listens on every interface.
ENV PATH=/opt/reasoning-sidecar/bin:$PATH SIDECAR_LISTEN=0.0.0.0:8080
USER 65532:65532
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/_sidecar/health', timeout=2)"]
ENTRYPOINT ["sidecar"]
CMD ["serve"]
