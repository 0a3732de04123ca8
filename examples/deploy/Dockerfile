# From the root of the checkout:
#   docker build -f examples/deploy/Dockerfile -t reasoning-sidecar:0.3.0 .
#   docker run --stop-timeout 40 -p 127.0.0.1:8080:8080 -e SIDECAR_UPSTREAM=http://ENGINE:30000 reasoning-sidecar:0.3.0
# Docker kills after 10 s unless told otherwise, and a drain may take 30 s. In Compose, set `stop_grace_period: 40s`.
# Mount your own rules beside routes.rules: -v ./site.rules:/etc/reasoning-sidecar/site.rules

FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY grammars grammars
COPY rules rules
COPY sidecar sidecar
RUN python -m venv /opt/reasoning-sidecar && /opt/reasoning-sidecar/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/reasoning-sidecar /opt/reasoning-sidecar
COPY examples/deploy/routes.rules /etc/reasoning-sidecar/
ENV SIDECAR_RULES=/etc/reasoning-sidecar
# A container's loopback is its own, so here the sidecar listens on every interface.
ENV PATH=/opt/reasoning-sidecar/bin:$PATH SIDECAR_LISTEN=0.0.0.0:8080
USER 65532:65532
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/_sidecar/health', timeout=2)"]
ENTRYPOINT ["sidecar"]
CMD ["serve"]
