# From the repository's root: docker build -f deploy/Dockerfile -t mq-gateway .

# The full image has the C compiler that the gateway's compiled build needs.
FROM python:3.13 AS build
WORKDIR /source
COPY pyproject.toml setup.py README.md LICENSE ./
COPY src src
RUN python -m venv /opt/mqops && /opt/mqops/bin/pip install --no-cache-dir .

FROM python:3.13-slim
COPY --from=build /opt/mqops /opt/mqops
ENV PATH=/opt/mqops/bin:$PATH
USER 65532:65532
EXPOSE 1883 5672 8223
# The exec form makes the gateway process 1, which `mq-gateway signal ldm` signals.
ENTRYPOINT ["mq-gateway"]
CMD ["serve", "--config", "/etc/mq-gateway/gateway.yaml"]
