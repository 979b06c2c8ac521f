FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
COPY client/go.mod client/
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X spoor/app/cli.version=$VERSION" -o /out/spoor ./cmd/spoor \
    && mkdir /out/data

FROM gcr.io/distroless/static:nonroot
COPY --from=build /out/spoor /spoor
COPY --from=build --chown=nonroot:nonroot /out/data /data
# This address is not loopback, so the server requires an API key to start: see docs/operations.md.
ENV SPOOR_STORE=/data/store SPOOR_LISTEN=0.0.0.0:8080 SPOOR_LOG_FORMAT=json
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["/spoor"]
CMD ["serve"]
