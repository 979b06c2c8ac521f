package server

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"spoor/bitmap"
	"spoor/query"
	"spoor/query/feature"
	"spoor/schema"
)

var pathParameterPattern = regexp.MustCompile(`\{(\w+)\}`)

// getSchemaName keeps the released schema names, which generated clients use, independent of the Go type names.
func getSchemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return cmp.Or(map[reflect.Type]string{
		reflect.TypeFor[query.ValueCount](): "Tally", reflect.TypeFor[query.BucketCount](): "Version", reflect.TypeFor[query.PositionCluster](): "Spot",
		reflect.TypeFor[bitmap.Share](): "Share", reflect.TypeFor[IngestResponse](): "Receipt", reflect.TypeFor[DryRunRequest](): "Trial",
		reflect.TypeFor[feature.TableRequest](): "FeaturesRequest", reflect.TypeFor[feature.Table](): "FeatureTable",
	}[t], huma.DefaultSchemaNamer(t, hint))
}

func (a *API) buildOpenAPI() *huma.OpenAPI {
	types := huma.NewMapRegistry("#/components/schemas/", getSchemaName)
	types.RegisterTypeAlias(reflect.TypeFor[schema.Time](), reflect.TypeFor[time.Time]())
	types.RegisterTypeAlias(reflect.TypeFor[schema.Value](), reflect.TypeFor[json.RawMessage]())
	buildContent := func(example any, jsonType string) map[string]*huma.MediaType {
		listed, isMediaTypes := example.(mediaTypes)
		if !isMediaTypes {
			return map[string]*huma.MediaType{jsonType: {Schema: types.Schema(reflect.TypeOf(example), true, "")}}
		}
		all := map[string]*huma.MediaType{}
		for _, mediaType := range listed {
			all[mediaType] = &huma.MediaType{Schema: &huma.Schema{}}
		}
		return all
	}
	document := &huma.OpenAPI{OpenAPI: "3.1.0", Info: &huma.Info{Title: "spoor", Version: "1"}, Components: &huma.Components{Schemas: types,
		SecuritySchemes: map[string]*huma.SecurityScheme{"key": {Type: "http", Scheme: "bearer", Description: "An API key from spoor key create. Not required on loopback if the store has never had a key."}}}}
	for _, r := range a.routes {
		op := &huma.Operation{Method: r.method, Path: r.path, OperationID: r.id, Summary: r.summary, Responses: map[string]*huma.Response{
			"200":     {Description: "Successful response.", Content: buildContent(r.response, "application/json")},
			"default": {Description: "Error response.", Content: buildContent(Problem{}, "application/problem+json")},
		}}
		if r.errorResponse != nil {
			maps.Copy(op.Responses["default"].Content, buildContent(r.errorResponse, "application/json"))
		}
		if r.scope != scopePublic {
			op.Security = []map[string][]string{{"key": {r.scope.String()}}, {}}
		}
		for _, name := range pathParameterPattern.FindAllStringSubmatch(r.path, -1) {
			op.Parameters = append(op.Parameters, &huma.Param{Name: name[1], In: "path", Required: true, Schema: &huma.Schema{Type: "string"}})
		}
		for _, p := range r.query {
			op.Parameters = append(op.Parameters, &huma.Param{Name: p.name, In: "query", Description: p.description, Schema: &huma.Schema{Type: p.schemaType}})
		}
		if r.isConditional {
			for _, p := range preconditionHeaders {
				op.Parameters = append(op.Parameters, &huma.Param{Name: p.name, In: "header", Description: p.description, Schema: &huma.Schema{Type: p.schemaType}})
			}
		}
		if r.body != nil {
			op.RequestBody = &huma.RequestBody{Required: true, Content: buildContent(r.body, "application/json")}
		}
		document.AddOperation(op)
	}
	return document
}
