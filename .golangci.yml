version: "2"
run:
  build-tags: [cluster, browser]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, promlinter, unconvert, unparam, wastedassign]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    depguard:
      rules:
        drivers:
          files: ["!**/store/pebble/**", "!**/store/hbase/**", "!**/scylla/**", "!**/store/cql/**", "!$test"]
          deny:
            - {pkg: github.com/cockroachdb/pebble, desc: a driver stays inside its back end}
            - {pkg: github.com/tsuna/gohbase, desc: a driver stays inside its back end}
            - {pkg: github.com/gocql/gocql, desc: a driver stays inside its back end}
        # A layer imports only the layers below it. Tests may use the whole application.
        query:
          files: ["${config-path}/query/**", "!$test"]
          deny: [{pkg: spoor/app}]
        ingest:
          files: ["${config-path}/ingest/**", "!$test"]
          deny: [{pkg: spoor/app}, {pkg: spoor/query}]
        enrich:
          files: ["${config-path}/enrich/**", "!$test"]
          deny: [{pkg: spoor/app}, {pkg: spoor/query}, {pkg: spoor/ingest}]
        bitmap:
          files: ["${config-path}/bitmap/**", "!$test"]
          deny: [{pkg: spoor/app}, {pkg: spoor/query}, {pkg: spoor/ingest}, {pkg: spoor/enrich}]
        store:
          files: ["${config-path}/store/**", "!$test"]
          deny: [{pkg: spoor/app}, {pkg: spoor/query}, {pkg: spoor/ingest}, {pkg: spoor/enrich}, {pkg: spoor/bitmap}]
        schema:
          files: ["${config-path}/schema/**", "!$test"]
          deny: [{pkg: spoor/app}, {pkg: spoor/query}, {pkg: spoor/ingest}, {pkg: spoor/enrich}, {pkg: spoor/bitmap}, {pkg: spoor/store}]
        internal:
          files: ["${config-path}/internal/**", "!$test"]
          deny: [{pkg: spoor/, desc: a helper imports no package of this module}]
formatters:
  enable: [gofmt]
