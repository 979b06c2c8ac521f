package server

import (
	"net/http"
	"slices"

	"spoor/app/alert"
	"spoor/app/audit"
)

func (a *API) buildAlertRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/v1/alerts", id: "listAlerts", scope: scopeRead, summary: "List the last 30 days' alerts, newest first.",
			query: slices.Concat(pagingParameters, []parameter{
				{"rule", "string", "Filter by rule name."}, {"entity", "string", "Filter by entity id."},
				{"label", "string", "List the posts about this live label instead."},
				{"undelivered", "boolean", "List only alerts with pending delivery."},
				{"failed", "boolean", "List failed evaluations instead, one for each rule and entity."},
			}), response: alert.Page{}, skipAutoAudit: true, handle: a.listAlerts},
	}
}

func (a *API) listAlerts(c *call) error {
	p, err := c.parsePaging()
	if err != nil {
		return err
	}
	f := alert.Filter{Rule: c.query.Get("rule"), Label: c.query.Get("label"), Entity: c.query.Get("entity")}
	if f.Undelivered, err = c.parseBoolParameter("undelivered"); err != nil {
		return err
	}
	if f.Failed, err = c.parseBoolParameter("failed"); err != nil {
		return err
	}
	record := c.newAuditRecord()
	if f.Entity != "" {
		record.Entity = audit.HashEntity(a.Journal.LastState().Settings, "", f.Entity)
	}
	if err := a.Audit.Append(record); err != nil {
		return err
	}
	return c.writeJSON(a.Alerts.List(c.ctx, f, p))
}
