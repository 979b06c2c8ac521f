#!/bin/sh
# Store a few events in spoor and query them.
# Start `spoor serve`, then run this. SPOOR_URL and SPOOR_API_KEY override the server URL and API key.
set -eu

call_api() {
	path=$1
	shift
	# Pass the key on standard input, so that it does not appear in the process list.
	printf 'Authorization: Bearer %s\n' "${SPOOR_API_KEY:-}" |
		curl --silent --show-error --fail-with-body --retry 3 --header @- "$@" "${SPOOR_URL:-http://127.0.0.1:8080}$path"
}

echo '# Store events'
call_api /v1/events --data-binary '
{"device":"example-1","time":"2026-03-01T08:00:00Z","event":"open","app":"example","wifi":[{"bssid":"14:e4:dd:20:19:cc"}]}
{"device":"example-1","time":"2026-03-01T08:05:00Z","event":"purchase","app":"example","amount":12.5}
{"device":"example-2","time":"2026-03-01T09:00:00Z","event":"open","app":"example"}'

echo '# Summarize a device'
call_api '/v1/entities/device/example-1?dimensions=event'

echo '# List the devices seen at an access point'
call_api /v1/entities/wifi/14:e4:dd:20:19:cc/dimensions/device

echo '# List the devices with no purchase'
call_api /v1/segments/query --data-binary '{"where":"seen(\"app\", \"example\") && !seen(\"event\", \"purchase\")","members":10}'

echo '# Publish a rule, and call it'
call_api /v1/rules/example-spend --request PUT --data-binary '{"expr":"sum(\"amount\", \"-1d\", \"now\")"}'
call_api '/v1/rules/example-spend/results/example-1?at=2026-03-01T12:00:00Z'
