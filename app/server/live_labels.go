package server

import (
	"context"
	"net/http"

	"spoor/app/engine"
	"spoor/app/livelabel"
	"spoor/query"
)

// ListedLabel is a label, with its definition if it is live.
type ListedLabel struct {
	query.Label
	Live *livelabel.LiveStatus `json:"live,omitempty" doc:"Present for a live label, unless the key may only count."`
}

// ListLabels adds to each of labels its status, if it is live.
func ListLabels(ctx context.Context, e *engine.Engine, labels []query.Label) ([]ListedLabel, error) {
	statuses, err := e.LiveLabels().ListStatuses(ctx)
	listed := make([]ListedLabel, len(labels))
	for i, label := range labels {
		listed[i] = ListedLabel{label, statuses[label.Name]}
	}
	return listed, err
}

// listLabelsForCaller withholds definitions from a count-only key, since a condition or an error can name an entity.
func (c *call) listLabelsForCaller(labels []query.Label) ([]ListedLabel, error) {
	listed, err := ListLabels(c.ctx, c.api.Engine, labels)
	for i := 0; i < len(listed) && !c.principal.HasScope(scopeMembers); i++ {
		listed[i].Live = nil
	}
	return listed, err
}

func (a *API) buildLiveLabelRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/v1/labels/{name}/changes", id: "listLabelChanges", scope: scopeMembers,
			summary: "List the entities that entered and left a live label in the last 30 days, newest first.",
			query:   pagingParameters, response: livelabel.LabelChanges{}, handle: a.listLabelChanges},
	}
}

func (a *API) listLabelChanges(c *call) error {
	paging, err := c.parsePaging()
	if err != nil {
		return err
	}
	return c.writeJSON(a.LiveLabels().ListChanges(c.ctx, c.r.PathValue("name"), paging))
}

func (a *API) putLiveLabel(c *call, name string, d livelabel.LabelDefinition) error {
	if err := a.Alerts.CheckDestination(c.ctx, d.Notify); err != nil {
		return err
	}
	saved, err := a.LiveLabels().Save(c.ctx, name, d)
	if err == nil {
		c.setETag(saved.Revision)
	}
	return c.writeJSON(saved, err)
}
