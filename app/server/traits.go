package server

import (
	"cmp"
	"net/http"
	"strconv"

	"spoor/query"
	"spoor/schema"
)

// Traits lists every trait.
type Traits struct {
	Traits []query.Trait `json:"traits"`
}

// EntityTraits has the values of one entity's traits.
type EntityTraits struct {
	Traits map[string]schema.Value `json:"traits"`
}

func (a *API) buildTraitRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/v1/traits", id: "listTraits", scope: scopeCount, summary: "List the traits, with their kinds, counts and top values.",
			query: []parameter{{"limit", "integer", "Maximum number of values per trait; 10 by default, and 0 for none."}}, response: Traits{}, handle: a.listTraits},
		{method: http.MethodDelete, path: "/v1/traits/{name}", id: "deleteTrait", summary: "Delete a trait from every entity.", response: Deletion{}, handle: a.deleteTrait},
		{method: http.MethodPatch, path: "/v1/entities/{type}/{id}/traits", id: "patchTraits", summary: "Set single traits of an entity, or remove them with null.",
			body: map[string]schema.Value{}, response: EntityTraits{}, handle: a.patchTraits},
	}
}

func (a *API) listTraits(c *call) error {
	limit, err := strconv.Atoi(cmp.Or(c.query.Get("limit"), "10"))
	if err != nil {
		return query.NewInvalidError("limit must be an integer from 0 to %d, got %.60q", query.MaxLimit, c.query.Get("limit"))
	}
	traits, err := c.getCounter().ListTraits(c.ctx, limit)
	return c.writeJSON(Traits{traits}, err)
}

func (a *API) deleteTrait(c *call) error {
	name := c.r.PathValue("name")
	return c.writeJSON(Deletion{name}, a.Querier.DeleteTrait(c.ctx, name))
}

func (a *API) patchTraits(c *call) error {
	var values map[string]schema.Value
	if err := c.readJSON(&values); err != nil {
		return err
	}
	if values == nil {
		return query.NewInvalidError(`the body must be an object of traits, such as {"tier":"gold"}, got null`)
	}
	traits, err := a.Querier.PatchTraits(c.ctx, c.r.PathValue("type"), c.r.PathValue("id"), values)
	return c.writeJSON(EntityTraits{traits}, err)
}
