package segment

// NewSettings returns the document that Segment's browser and mobile SDKs fetch before they send anything. It must name the server, at
// host, because some SDKs otherwise replace their configured host with Segment's.
func NewSettings(writeKey, protocol, host string) map[string]any {
	destination := map[string]any{"apiKey": writeKey, "apiHost": host + "/v1", "protocol": protocol}
	return map[string]any{
		"integrations": map[string]any{"Segment.io": destination},
		"plan":         struct{}{}, "edgeFunction": struct{}{}, "middlewareSettings": struct{}{},
		"metrics": map[string]any{"sampleRate": 0}, // the SDK's own telemetry, which would go to Segment
	}
}

// NewSourceConfig returns the document that RudderStack's browser and mobile SDKs fetch before they send anything.
func NewSourceConfig(writeKey string) map[string]any {
	disabled := map[string]any{"enabled": false}
	return map[string]any{"source": map[string]any{
		"id": "spoor", "name": "spoor", "workspaceId": "spoor", "writeKey": writeKey, "enabled": true, "updatedAt": "2020-01-01T00:00:00.000Z",
		"destinations": []any{}, "config": map[string]any{"statsCollection": map[string]any{"errors": disabled, "metrics": disabled}},
	}}
}
